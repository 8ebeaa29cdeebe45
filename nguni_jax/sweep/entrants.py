"""Opens and names the models of a sweep, and tells whether one is the same as before."""

import dataclasses
import itertools
import json
import re
import typing
from collections.abc import Sequence
from pathlib import Path

from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.task import Kind
from nguni_jax.inference import ngrams
from nguni_jax.inference.framing import needs_languages
from nguni_jax.methods.choosing import suits
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.sweep.records import Entrant, Sweep


def _checkpoints(source: str) -> list[tuple[int, Path]]:
    """Lists the checkpoints that `RUN@all` or `RUN@1000,2000` stands for, and none for any other model."""
    run, _, steps = source.rpartition("@")
    if not run or Path(source).expanduser().exists():
        return []
    if not (kept := native.checkpoints_in(Path(run).expanduser())):
        raise UserError(f"{run} is not a run folder with checkpoints, so {source} names none.")
    wanted = list(map(str, kept)) if steps == "all" else steps.replace("_", "").split(",")
    for step in wanted:
        if not (step.isdecimal() and int(step) in kept):
            raise UserError(f"{run} has no checkpoint {step}. Write @all, or some of {','.join(map(str, kept))}.")
    return [(step, kept[step]) for step in sorted(set(map(int, wanted)))]


def _entrants(argument: str) -> list[Entrant]:
    name, _, source = argument.rpartition("=")
    if not (name and source) or Path(argument).expanduser().exists():
        name, source = "", argument
    if checkpoints := _checkpoints(source):
        run = name or checkpoints[0][1].resolve().parent.name
        return [_entrant(f"{run}@{step}", str(path), run=run, step=step) for step, path in checkpoints]
    return [_entrant(name, source)]


def _checked(name: str, source: str) -> str:
    name = name.strip()
    is_reserved = name == "Majority" or re.search(r"\((paper|joint|\d+-shot|(\d+|all) examples)\)$", name)
    if not name or not name.isprintable() or len(name) > 200 or is_reserved:
        raise UserError(f"{name[:60]!r} cannot name a model. Give another, as in NAME={source}.")
    return name


def _entrant(name: str, source: str, run: str | None = None, step: int | None = None) -> Entrant:
    path = Path(source).expanduser()
    if source == ngrams.NAME and not path.exists():
        kinds: list[Kind] = ["tagging", "classification"]
        return Entrant(
            name=_checked(name or source, source),
            source=source,
            kinds=kinds,
            weights=ngrams.REVISION,
            identity=ngrams.REVISION,
        )
    model = open_model(source)
    if path.exists():
        name, source = (
            name or (model.name if path.name.startswith("checkpoint_") else path.resolve().name),
            str(path.resolve()),
        )
    name = _checked(name or source, source)
    if model.history and not model.history[-1].is_finished and not run:
        console.warn(f"{name} is from an unfinished run, at step {model.step:,}.")
    weights = model.whole_digest(model.read_weights())
    return Entrant(
        name=name,
        source=source,
        kinds=[kind for kind in typing.get_args(Kind) if suits(model.config, kind)],
        weights=weights,
        identity=model.identity(weights),
        config=json.loads(json.dumps(dataclasses.asdict(model.config))),
        vocabulary=model.vocabulary.fingerprint,
        is_fine_tuned=any(earlier.task for earlier in model.history),
        only_translates=needs_languages(model.config),
        run=run,
        step=step,
    )


def find_entrants(arguments: Sequence[str]) -> list[Entrant]:
    """Opens the models of the command line, where each is MODEL or NAME=MODEL."""
    entrants: dict[str, Entrant] = {}
    for entrant in itertools.chain.from_iterable(map(_entrants, arguments)):
        if entrants.setdefault(entrant.name, entrant).identity != entrant.identity:
            raise UserError(f"Two models would be called {entrant.name}. Name one, as in NAME={entrant.source}.")
    return list(entrants.values())


def _is_same_model(known: Entrant, entrant: Entrant) -> bool:
    """Compares what was recorded of a model, so that a field which a later release adds to configs changes nothing."""
    recorded, config = known.config or {}, entrant.config or {}
    return (
        known.weights == entrant.weights
        and known.vocabulary in (None, entrant.vocabulary)
        and all(recorded[name] == config[name] for name in recorded.keys() & config.keys())
    )


def enter(sweep: Sweep, entrant: Entrant) -> Entrant:
    """Adds a model to the sweep, and returns its entry. New weights from the same place take over the old name."""
    for place, known in enumerate(sweep.models):
        if known.name != entrant.name:
            continue
        if _is_same_model(known, entrant):
            sweep.models[place] = entrant.model_copy(update={"identity": known.identity, "source": known.source})
            return sweep.models[place]
        if known.source != entrant.source:
            raise UserError(
                f"The sweep already has another model called {known.name}, from {known.source}. "
                f"Name this one, as in NAME={entrant.source}."
            )
        console.warn(f"{entrant.name} has changed. Its earlier results stay on disk, and leave the report.")
        sweep.models[place] = entrant
        return entrant
    sweep.models.append(entrant)
    return entrant


def load(entrant: Entrant) -> StoredModel:
    """Holds the weights in memory for all of a model's cells. Steps count from 0, whatever made the model."""
    model = open_model(entrant.source)
    weights = dict(model.read_weights())
    if model.whole_digest(weights.items()) != entrant.weights:
        raise UserError(f"{entrant.source} has changed since this sweep began. Run the command again.")
    return dataclasses.replace(model, step=0, open_weights=lambda: iter(weights.items()))
