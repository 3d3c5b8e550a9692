"""`plugman doctor`: why a plugin does not load."""
