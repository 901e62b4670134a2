"""Follows the run, and makes the lines of its trace."""
