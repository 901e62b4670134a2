"""Compares what two runs recorded of their tensors."""
