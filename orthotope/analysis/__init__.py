"""From the dataflow graph to a plan: regions, margins, stages, storage and schedule."""
