"""Offsets and bounds in Triton kernels, judged at each launch."""
