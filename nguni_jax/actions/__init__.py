"""What a command and the Python interface both do."""
