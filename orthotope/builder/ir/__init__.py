"""The dataflow graph, and the program that holds it."""
