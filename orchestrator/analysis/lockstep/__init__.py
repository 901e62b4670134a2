"""Compares two runs that share weights, batches and random numbers, and so may differ only by rounding."""
