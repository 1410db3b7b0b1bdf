"""What torch does: the tensors and modules that its calls give."""
