"""Shares a grid among ranks, each of which runs an ordinary program on a subdomain of it."""
