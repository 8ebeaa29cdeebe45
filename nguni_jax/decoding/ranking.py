"""Scores several continuations of each of many prompts, and reads no token twice.

What all the prompts begin with is read once. The rest of a prompt is the trunk of a tree whose branches are its
continuations, and each token sees only the shared start and its own way to the root. Trees are packed into rows.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from nguni_jax.data.batches import NO_TOKEN, Batch, in_parts, power_of_two_from, round_up, row_count
from nguni_jax.data.packing import assign_rows
from nguni_jax.models.interfaces import LanguageModel, ModelConfig
from nguni_jax.models.layers.beam_cache import Memory
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.output_layer import log_probabilities
from nguni_jax.models.network import Network, Weights
from nguni_jax.platform import console, devices, sharding

Ids = list[int]
Choice = tuple[Ids, list[Ids]]
"""A prompt, and its continuations."""

_SHORTEST_ROW = 256
_TOKENS_ON_CPU = 512
_TOKENS_ON_ACCELERATOR = 8192


class _Tree(NamedTuple):
    tokens: Ids
    positions: Ids
    branches: Ids
    """0 in the trunk. Its last token and all later ones are each followed by a label."""
    first_pick: int
    labels: Ids
    places: Ids
    """For each label, the token before it, counted from `first_pick`."""

    @classmethod
    def of(cls, choice: Choice, shared: int) -> "_Tree":
        prompt, continuations = choice
        trunk = prompt[shared:]
        tree = cls(trunk[:], list(range(shared, len(prompt))), [0] * len(trunk), len(trunk) - 1, [], [])
        for branch, ids in enumerate(continuations, 1):
            first = len(tree.tokens) - tree.first_pick
            tree.labels.extend(ids)
            tree.places.extend([0, *range(first, first + len(ids) - 1)])
            tree.tokens.extend(ids[:-1])
            tree.positions.extend(range(len(prompt), len(prompt) + len(ids) - 1))
            tree.branches.extend([branch] * (len(ids) - 1))
        return tree


def _pack(trees: Sequence[_Tree]) -> tuple[Batch, list[tuple[int, int]]]:
    """Gives the rows, and for each tree its row and the place there of its first label."""
    length = max(_SHORTEST_ROW, round_up(max(len(tree.tokens) for tree in trees), 128))
    rows: list[dict[str, Ids]] = []
    starts = {}
    for members in assign_rows([len(tree.tokens) for tree in trees], length):
        row: dict[str, Ids] = {x: [] for x in ("tokens", "positions", "branches", "trees", "picks", "labels", "places")}
        for number, index in enumerate(members, 1):
            tree, first = trees[index], len(row["tokens"])
            starts[index] = len(rows), len(row["labels"])
            row["places"] += [len(row["picks"]) + place for place in tree.places]
            row["picks"] += range(first + tree.first_pick, first + len(tree.tokens))
            row["trees"] += [number] * len(tree.tokens)
            for name in "tokens", "positions", "branches", "labels":
                row[name] += getattr(tree, name)
        rows.append(row)

    def stacked(name: str) -> np.ndarray:
        width = round_up(max(len(row[name]) for row in rows), 16) if name in ("picks", "labels", "places") else length
        return np.array([row[name] + [0] * (width - len(row[name])) for row in rows], np.int32)

    return {name: stacked(name) for name in rows[0]}, [starts[index] for index in range(len(trees))]


class Ranker:
    def __init__(self, config: ModelConfig, mesh: Mesh, compute: Compute) -> None:
        network, options = Network(config), devices.compiler_options(mesh)

        def read_shared(weights: Weights, tokens: jax.Array) -> Memory:
            return network.bind(weights).stepper(compute).prefill(tokens)

        def score(shared: tuple[Weights, Memory], rows: Mapping[str, jax.Array]) -> jax.Array:
            model: LanguageModel = network.bind(shared[0])
            trees, branches = rows["trees"], rows["branches"]
            on_the_way = (branches[:, None] == 0) | (branches[:, None] == branches[:, :, None])
            visible = jnp.tril(on_the_way & (trees[:, None] == trees[:, :, None]))
            hidden = model.hidden_after(shared[1], rows["tokens"], rows["positions"], visible, compute)
            picked = jnp.take_along_axis(hidden, rows["picks"][..., None], axis=1)
            return log_probabilities(picked, model.output_kernel(), rows["places"], rows["labels"], compute)

        self._read_shared = jax.jit(read_shared, compiler_options=options)
        self._score = jax.jit(sharding.on_each_device(mesh, score), compiler_options=options)
        self._mesh = mesh

    def log_likelihoods(self, weights: Weights, choices: Sequence[Choice]) -> list[list[float]]:
        """Gives the log-likelihood of each continuation of each prompt."""
        if not choices:
            return []
        columns = zip(*(prompt[:-1] for prompt, _ in choices), strict=False)
        start = [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]
        padded = np.full((1, round_up(len(start) + 1, 32)), NO_TOKEN, np.int32)
        padded[0, : len(start)] = start
        shared = weights, self._read_shared(weights, padded)

        batch, starts = _pack([_Tree.of(choice, len(start)) for choice in choices])
        most = max(1, (_TOKENS_ON_CPU if devices.on_cpu() else _TOKENS_ON_ACCELERATOR) // batch["tokens"].shape[1])
        rows = min(most, power_of_two_from(row_count(batch) / self._mesh.size)) * self._mesh.size
        found: list[np.ndarray] = []
        with console.progress() as update:
            for part in in_parts(batch, rows):
                found.extend(np.asarray(self._score(shared, jax.device_put(part, sharding.by_row(self._mesh)))))
                update(len(found), f"ranked {min(1, len(found) / row_count(batch)):.0%}")

        def totals(continuations: Sequence[Ids], row: int, first: int) -> list[float]:
            bounds = np.cumsum([first, *map(len, continuations)])
            return np.add.reduceat(found[row][: bounds[-1]].astype(np.float64), bounds[:-1]).tolist()

        return [totals(continuations, *place) for (_, continuations), place in zip(choices, starts, strict=True)]


shared_ranker = functools.lru_cache(maxsize=2)(Ranker)
"""Models of one shape share their compiled programs."""
