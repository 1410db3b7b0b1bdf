"""Child processes that are forked, and their use of CUDA."""
