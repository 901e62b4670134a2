"""Watches what leaves a replay, and the phases that it goes through."""
