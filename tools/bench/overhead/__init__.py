"""What the shim costs, and what its alternatives cost."""
