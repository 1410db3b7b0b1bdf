"""Shapes that differ from step to step, and the tuners that start again for each."""
