"""Tells one GPU from another."""
