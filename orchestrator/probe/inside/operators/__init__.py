"""Watches and changes single operators. It needs torch 1.13, and is imported only where a cell asks for it."""
