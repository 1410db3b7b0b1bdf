"""Facts about the cumulative sequence offsets that variable-length attention takes."""
