"""What users write, turned into a dataflow graph."""
