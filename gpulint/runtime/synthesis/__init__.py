"""Finds, by trial, a call that takes a flagged function through its flagged line and on to its end."""
