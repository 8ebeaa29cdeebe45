"""Reads the model shape that T5X's `network.T5Config` bindings give."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pydantic

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.compat.t5x.names import SHAPE_BINDING
from nguni_jax.config.gin_files import describe_invalid
from nguni_jax.config.settings import Settings
from nguni_jax.models.t5.config import T5Config
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError, suggestion

_NOT_OF_THE_SHAPE = ("head", "labels", "input_length", "averages_pieces", "head_dropout_rate")


def config_from_bindings(shape: Mapping[str, Any]) -> T5Config:
    if not shape:
        raise UserError(
            "There is no model. Set INITIAL_CHECKPOINT_PATH, or add a shape, as in --gin_file=byt5/small.gin."
        )
    known = [field.name for field in dataclasses.fields(T5Config) if field.name not in _NOT_OF_THE_SHAPE]
    if unknown := sorted(shape.keys() - known):
        raise UserError(f"{SHAPE_BINDING} has no setting {unknown[0]}.{suggestion(unknown[0], known)}")
    try:
        return pydantic.TypeAdapter(T5Config).validate_python(shape)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error, prefix=f"{SHAPE_BINDING}.")) from error


def require_same_shape(settings: Settings, model: StoredModel) -> None:
    """Refuses bindings of the user's that differ from the initial checkpoint, and tells of a preset's."""
    unlike = ", ".join(name for name, x in settings.architecture.items() if getattr(model.config, name, None) != x)
    if not unlike:
        return
    if "architecture" in settings.model_fields_set:
        raise UserError(
            f"The model's shape comes from {model.name}, and {SHAPE_BINDING}'s {unlike} differ from it. Remove them, "
            "or set INITIAL_CHECKPOINT_PATH = None to train that shape from random weights."
        )
    console.warn(f"The model's shape comes from {model.name}, so {SHAPE_BINDING}'s {unlike} go unused.")
