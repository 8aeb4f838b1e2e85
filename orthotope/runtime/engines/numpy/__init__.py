"""The interpreter, which defines what the other back ends must compute."""
