"""Recognises `kernel[grid](…)`, for the families that follow a Triton or Numba kernel."""
