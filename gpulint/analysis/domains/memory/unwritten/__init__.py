"""Facts about memory that is read before anything has been written to it."""
