"""Is the difference real, and which axis explains it?"""
