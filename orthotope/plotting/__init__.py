"""Pictures of fields and of kernels, and tables for notebooks. Imported only when one is used."""
