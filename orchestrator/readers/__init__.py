"""Reads other people's runs as tables."""
