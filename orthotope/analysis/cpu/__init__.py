"""Planning for a CPU."""
