"""`orch schedule`: one module for each scheduler, each with `files`, `install` and `remove`."""
