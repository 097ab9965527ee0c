"""The update of all that users share, from the sums of a sweep."""
