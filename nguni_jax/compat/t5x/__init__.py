"""Reads T5X's run files and checkpoints, and writes its checkpoints."""
