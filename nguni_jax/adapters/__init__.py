"""Decides which of a model's weights train, and what a checkpoint then holds."""
