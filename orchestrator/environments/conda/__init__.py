"""Solves a conda file on the channels that it names, with py-rattler."""
