"""Keeps faith with other tools. Nothing else in the package needs to know their formats."""
