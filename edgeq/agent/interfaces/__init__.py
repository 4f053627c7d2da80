"""How others reach the daemon: its socket, and the fleet's commands."""
