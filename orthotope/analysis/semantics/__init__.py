"""What a program means on a grid. The NumPy back end needs nothing else of the analysis."""
