"""Reads tensors, RNG states and settings, and keeps no record of the run."""
