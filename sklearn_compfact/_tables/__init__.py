"""The only code that sees a user's container: its columns, ids, numbers and labels."""
