"""How often `orch check` is wrong about healthy programs, and about mistakes planted in them."""
