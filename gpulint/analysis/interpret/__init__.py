"""The abstract interpreter: Python's semantics, over the lowered form."""
