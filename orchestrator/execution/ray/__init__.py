"""Starts or joins Ray, and carries requests to its nodes."""
