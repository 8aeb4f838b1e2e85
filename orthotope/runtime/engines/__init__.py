"""What holds the state and makes the calls, for each back end."""
