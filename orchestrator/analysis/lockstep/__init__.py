"""Compares two runs that share weights, batches and random draws, and so may differ only by rounding."""
