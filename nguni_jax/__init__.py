"""Adapt ByT5 to the Nguni languages with JAX."""

__version__ = "0.1.0"
