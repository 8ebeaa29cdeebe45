"""Optimizers and learning-rate schedules."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from nguni_jax.checkpoints.stored import AdafactorState
from nguni_jax.config.settings import Settings
from nguni_jax.models.network import Weights, is_stacked
from nguni_jax.platform import sharding
from nguni_jax.platform.errors import UserError


def _update_each_layer(update: Callable[..., Any], gradients: jax.Array, state: Any, weights: jax.Array) -> Any:
    """XLA's CPU backend stores whatever it sums, so there layers go in turn, each overwriting its gradient."""

    def one_layer(stack: jax.Array, layer: tuple[Any, Any, jax.Array]) -> tuple[jax.Array, Any]:
        number, state, weight = layer
        direction, state = update(stack[number], state, weight)
        return stack.at[number].set(direction), state

    def in_turn(gradients: jax.Array, state: Any, weights: jax.Array) -> Any:
        return jax.lax.scan(one_layer, gradients, (np.arange(len(gradients)), state, weights))

    return jax.lax.platform_dependent(gradients, state, weights, cpu=in_turn, default=jax.vmap(update))


def _per_matrix(transform: optax.GradientTransformation) -> optax.GradientTransformation:
    """Applies `transform` to each layer's matrix alone, so that stacking layers changes no statistic."""
    update_stack = functools.partial(_update_each_layer, transform.update)

    def init(weights: Any) -> dict[str, Any]:
        return {
            name: (jax.vmap(transform.init) if is_stacked(name) else transform.init)(x) for name, x in weights.items()
        }

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Weights, dict[str, Any]]:
        directions, new = {}, {}
        for name, gradient in gradients.items():
            update_one = update_stack if is_stacked(name) else transform.update
            directions[name], new[name] = update_one(gradient, state[name], params[name])
        return directions, new

    return optax.GradientTransformation(init, update)


def _decays(weights: Any) -> dict[str, bool]:
    """Norms and biases are exempt, as in the Transformers Trainer."""
    return {name: "norm" not in name and "bias" not in name for name in weights}


def make_optimizer(settings: Settings) -> optax.GradientTransformation:
    """Turns gradients into a direction. The step multiplies that by the learning rate, which is not compiled in."""
    if settings.optimizer == "adamw":
        scale = optax.scale_by_adam(eps=1e-8)
    elif settings.optimizer == "adafactor":  # The Trainer's: it factors every matrix, and ignores the weights' size.
        scale = _per_matrix(
            optax.chain(optax.scale_by_factored_rms(min_dim_size_to_factor=0), optax.clip_by_block_rms(1))
        )
    else:
        parts = (
            optax.scale_by_factored_rms(
                min_dim_size_to_factor=settings.adafactor_min_factored, step_offset=settings.adafactor_step_offset
            ),
            optax.clip_by_block_rms(1),
            optax.scale_by_param_block_rms(),
        )
        scale = _per_matrix(optax.chain(*parts))
    decay = optax.add_decayed_weights(settings.weight_decay, _decays) if settings.weight_decay else optax.identity()
    return optax.named_chain(("scale", scale), ("decay", decay))


def with_adafactor_state(fresh: Any, stored: AdafactorState, step: int) -> Any:
    """The state of `t5x_adafactor`, with another run's moments in place of its own."""

    def replaced(path: Any, array: jax.Array) -> jax.Array:
        name, field = path[1].key, path[-1].name
        values = np.full(array.shape, step, array.dtype) if field == "count" else stored[field][name]
        if values.shape != array.shape:
            raise UserError(
                f"The initial checkpoint's Adafactor factored {name} differently. Give ADAFACTOR_MIN_FACTORED the "
                "min_dim_size_to_factor that it was trained with, or set KEEP_OPTIMIZER_STATE = False."
            )
        return sharding.put(values, array.sharding)

    return jax.tree.map_with_path(replaced, fresh)


def _t5x_rate(settings: Settings, factors: str, step: int) -> float:
    step, warmup = max(0, step - settings.schedule_offset), max(settings.warmup_steps, 1)
    values = {
        "constant": settings.learning_rate,
        "linear_warmup": min(1, step / warmup),
        "rsqrt_decay": max(step, warmup) ** -0.5,
        "rsqrt_normalized_decay": (warmup / max(step, warmup)) ** 0.5,
    }
    return max(1e-8, math.prod(values[name.strip()] for name in factors.split("*")))


def learning_rate(settings: Settings, done: int, total: int, first_step: int = 0) -> float:
    """The rate of the update that follows `done` of a run's `total`. Warm-up starts from 0, as in Transformers."""
    if settings.schedule_factors:
        return _t5x_rate(settings, settings.schedule_factors, first_step + done)
    warmup = settings.warmup_steps
    if done < warmup:
        return settings.learning_rate * done / warmup
    if settings.schedule == "linear":
        return settings.learning_rate * (total - done) / (total - warmup)
    if settings.schedule == "rsqrt":
        return settings.learning_rate * math.sqrt(max(warmup, 1) / max(done, 1))
    return settings.learning_rate
