"""Planning for a GPU."""
