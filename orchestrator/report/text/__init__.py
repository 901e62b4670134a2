"""Every sentence of a result."""
