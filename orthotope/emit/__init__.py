"""From the plan to loops, and from loops to C++ or CUDA text."""
