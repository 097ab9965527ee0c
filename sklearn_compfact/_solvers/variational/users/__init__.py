"""A sweep: each user's update, with all that users share held fixed."""
