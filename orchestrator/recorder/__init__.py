"""`orch record`. It also ships as one file, so it keeps to the standard library of Python 3.8."""
