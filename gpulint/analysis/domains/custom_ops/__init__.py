"""Facts about kernels that PyTorch does not launch itself: on which stream they run, and on what."""
