"""Seeded pairs of small training scripts, each with its known answer."""
