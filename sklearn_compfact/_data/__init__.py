"""Users' tables to encoded comparisons."""
