"""Mutants and harmless switches of training programs that are built from installed libraries."""
