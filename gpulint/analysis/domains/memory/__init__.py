"""Facts about what memory holds: nothing yet, or offsets. The two families start separately."""
