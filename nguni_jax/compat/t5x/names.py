"""Holds the names in T5X's gin that the rest of the package has to recognise."""

RUN_FILES = "t5x/configs/runs/"
MODEL_FILES = "t5x/examples/t5/"
SHAPE_CLASS = "T5Config"
SHAPE_BINDING = f"network.{SHAPE_CLASS}"
"""Its fields give the shape of a model that starts from no checkpoint."""
