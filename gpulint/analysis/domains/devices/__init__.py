"""Facts about devices: host tensors that meet a GPU's, moves that do nothing, and reads by the host."""
