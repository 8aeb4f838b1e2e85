"""What a pass may do, and whether what it did is sound."""
