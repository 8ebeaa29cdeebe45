"""Compiles the training step, and fits it to the devices."""
