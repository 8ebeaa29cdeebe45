"""Reads a model from a Transformers folder or from the Hugging Face hub."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, cast

import filelock
import pydantic

from nguni_jax.checkpoints import hub, layouts, manifest, weight_files
from nguni_jax.checkpoints.generation_config import Generation, read_generation
from nguni_jax.checkpoints.json_files import read_json
from nguni_jax.checkpoints.ngram_files import CHECKSUM_KEY, read_ngrams
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.checkpoints.tokenizer_files import read_vocabulary
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.vocabularies import ByteVocabulary, Vocabulary
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import Tensors
from nguni_jax.models.transformers_format import AVERAGING_KEY, TheirConfig, TransformersFormat, Unsupported
from nguni_jax.platform.buckets import copy, is_bucket, resolved
from nguni_jax.platform.errors import UserError, first_line
from nguni_jax.platform.storage import fingerprint, local_cache_dir, replacing_folder, writing

NOISE_KEY = "nguni_jax_noise"
"""In config.json, which Transformers carries along when it saves the model again."""


def _read_config(folder: Path, origin: str) -> dict[str, Any]:
    if not (folder / "config.json").exists():
        raise UserError(f"{origin} holds no model: it has no config.json.")
    config = read_json(folder / "config.json")
    _format(config, origin)
    return config


def _format(theirs: TheirConfig, origin: str) -> TransformersFormat:
    return architectures.for_model_type(theirs.get("model_type"), origin).transformers


def _read_vocabulary(folder: Path, config: dict[str, Any], origin: str) -> Vocabulary:
    return read_vocabulary(folder, config, _format(config, origin).tokenizer, origin)


def on_this_machine(folder: Path) -> Path:
    """Makes a local copy of a bucket's folder, since weights are read by mapping their files."""
    if not is_bucket(folder):
        return folder
    files = {path: cast(Any, path.stat()) for path in folder.iterdir() if not path.is_dir()}
    version = fingerprint(str(folder), sorted((path.name, x.length, x.mtime) for path, x in files.items()))
    local = local_cache_dir() / "models" / version / folder.name
    with writing(local), filelock.FileLock(local.parent / ".lock"):
        if not local.exists():
            with replacing_folder(local) as partial:
                for path in files:
                    copy(path, partial / path.name)
    return local


def _import_model(
    theirs: dict[str, Any], tensors: Tensors, origin: str
) -> tuple[ModelConfig, Tensors, NoiseScheme | None]:
    try:
        config, tensors = _format(theirs, origin).import_model(theirs, tensors)
        if theirs.get(AVERAGING_KEY) and config.head == "tagging":
            config = dataclasses.replace(config, averages_pieces=True)
        noise = pydantic.TypeAdapter(NoiseScheme).validate_python(theirs[NOISE_KEY]) if NOISE_KEY in theirs else None
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        reason = ": ".join(map(str, [*fault["loc"][:1], fault["msg"]]))
        raise UserError(f"The config.json of {origin} cannot be used. {reason}.") from error
    except Unsupported as error:
        raise UserError(f"The config.json of {origin} cannot be used, because {error}.") from error
    except (TypeError, AttributeError) as error:
        raise UserError(f"The config.json of {origin} has a value of the wrong type ({first_line(error)}).") from error
    return config, tensors, noise


def _require_usable(theirs: dict[str, Any], config: ModelConfig, vocabulary: Vocabulary, origin: str) -> None:
    """Refuses a model whose configuration and tokenizer already show that its weights would be of no use."""
    if theirs.get("quantization_config"):
        raise UserError(f"{origin} is quantised, which is not supported. Name the model that it was made from.")
    if not vocabulary.fits(config.vocab_size):
        raise UserError(
            f"The tokenizer of {origin} has {vocabulary.size} ids, but the model has only {config.vocab_size} "
            "embeddings."
        )


def _require_worth_fetching(theirs: dict[str, Any], origin: str) -> None:
    if fault := _format(theirs, origin).foreseen_fault(theirs):
        raise UserError(f"{origin} cannot be used, because {fault}.")


def open_folder(folder: Path, repository: str | None = None) -> StoredModel:
    """Opens a Transformers folder. If it is the hub's cache of `repository`, missing weights are downloaded last."""
    origin, location = repository or str(folder), repository or str(resolved(folder))
    folder = on_this_machine(folder)
    theirs = _read_config(folder, origin)
    vocabulary = _read_vocabulary(folder, theirs, origin)
    foreseen, _, _ = _import_model(theirs, {}, origin)
    _require_usable(theirs, foreseen, vocabulary, origin)
    generation: Generation = {}
    if foreseen.writes_text:
        vocabulary, generation = read_generation(folder, theirs.get("text_config", {}) | theirs, vocabulary, origin)
    exported = manifest.read(folder)
    if repository:
        hub.fetch_weights(repository, folder, functools.partial(_require_worth_fetching, theirs, origin))
    config, tensors, noise = _import_model(theirs, weight_files.open_tensors(folder, origin), origin)
    return StoredModel(
        name=repository or folder.resolve().name,
        location=location,
        revision=folder.name if repository else None,
        config=config,
        vocabulary=vocabulary,
        generation=generation,
        noise=noise,
        history=tuple(exported.history) if exported else (),
        open_weights=functools.partial(layouts.import_weights, config, tensors, origin),
        ngrams=read_ngrams(folder, theirs.get(CHECKSUM_KEY), config, origin),
    )


def hub_vocabulary(repository: str | None) -> Vocabulary:
    """Gives a hub model's tokenizer without fetching its weights, or for None the vocabulary of bytes."""
    if repository is None:
        return ByteVocabulary()
    folder = hub.fetch_description(repository)
    return _read_vocabulary(folder, _read_config(folder, repository), repository)
