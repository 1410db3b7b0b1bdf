"""Configuration files as data. Nothing in one is ever run."""
