"""Slurm jobs as the nodes of a private cluster."""
