"""Pairs of programs with no optimizer that compute the same, and mutants of each pair's second program."""
