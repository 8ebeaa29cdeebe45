"""Does the work that a command and the Python interface share."""
