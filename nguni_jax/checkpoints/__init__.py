"""Stored models: our Orbax checkpoints, and Hugging Face folders in both directions."""
