"""The device mesh, and how each array is sharded over it."""
