"""Fitted factors under their ids: how they are made, and the questions that they answer."""
