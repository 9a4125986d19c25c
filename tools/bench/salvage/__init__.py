"""How fast GPU memory comes back after a fault, and what that takes of the host's memory."""
