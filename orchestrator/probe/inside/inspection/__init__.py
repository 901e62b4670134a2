"""Reads tensors, random streams and settings, and keeps no record of the run."""
