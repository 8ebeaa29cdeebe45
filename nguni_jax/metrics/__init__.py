"""Computes scores, each with the library that the field uses, and records the settings that produced it."""
