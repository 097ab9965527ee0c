"""`item_features` and `user_features`: read, encoded as numbers, and aligned with the ids."""
