"""Sets how much of a GPU a run claims. It must be settled before JAX starts."""

import os

SHARE = 0.92


def claim(is_shared: bool) -> None:
    """Sets how much of a GPU's memory JAX claims, and when.

    JAX claims three quarters of a GPU at once. That is too little for a run alone, and too much on a shared card.
    """
    if is_shared:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both names together.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(SHARE))
