"""Float32 work that may run in TF32, and what becomes of its results."""
