"""Derivatives, by passes from graph to graph: linearise, choose what to tape, and transpose."""
