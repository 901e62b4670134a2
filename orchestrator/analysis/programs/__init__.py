"""Compares two programs by what leaves them. They need share no names or lines, and need not train."""
