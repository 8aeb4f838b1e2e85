"""Searches for the fastest schedule by trying candidates in another process."""
