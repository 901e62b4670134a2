"""Wraps the calls of torch through which every training script passes."""
