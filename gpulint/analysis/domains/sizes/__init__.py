"""Whole numbers and the shapes of tensors, as the families of kernels and half precision need them."""
