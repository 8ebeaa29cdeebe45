"""Adapt language models to the Nguni languages with JAX. The Python interface is `nguni_jax.api`."""

__version__ = "0.1.0"
