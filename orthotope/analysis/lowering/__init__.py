"""The passes that every back end shares. `analysis/passes.py` lists them."""
