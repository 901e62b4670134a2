"""Finds a cause by experiment: lists what differs between two sides, undoes some of it, and compares."""
