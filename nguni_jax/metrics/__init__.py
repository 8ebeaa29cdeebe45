"""Scores, each from the library that the field uses, with the settings that produced it."""
