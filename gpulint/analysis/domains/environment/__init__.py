"""Facts about environment variables that CUDA and PyTorch read once."""
