"""CUDA graphs: what is captured, and what a replay reads and overwrites."""
