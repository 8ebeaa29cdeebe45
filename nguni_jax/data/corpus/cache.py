"""Tokenises a source's text once, into a cache of two memory-mapped streams."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import numpy as np

from nguni_jax.data.corpus.sources import TextSource
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform import buckets, console
from nguni_jax.platform.buckets import is_bucket
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import cache_dir, local_cache_dir, replacing_folder, sha256, writing

_VERSION = 2  # Part of the key. Raise it when the same files would give other tokens.
_SPLITS = ("train", "validation")
_SMALL_CORPUS_DOCUMENTS = 1000
_LONGEST_PASSAGE = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TokenStreams:
    train: np.ndarray
    validation: np.ndarray
    digest: str
    """A digest of the tokens, which therefore survives moving, splitting or recompressing the files."""


def prepare(name: str, source: TextSource, vocabulary: Vocabulary) -> TokenStreams:
    """Opens a source's tokens, first building them if no job has or if they are damaged."""
    fingerprint = source.fingerprint()
    key = hashlib.sha256(json.dumps([_VERSION, fingerprint, vocabulary.fingerprint]).encode()).hexdigest()
    folder, shared = (root / "tokens" / key[:32] for root in (local_cache_dir(), cache_dir()))
    is_unshared = is_bucket(shared) and not (shared / "index.json").exists()
    if not is_unshared and (streams := _open(folder, vocabulary)):
        return streams
    with writing(folder), filelock.FileLock(folder.with_suffix(".lock")):
        if not _open(folder, vocabulary):
            for abandoned in folder.parent.glob(f".{folder.name}.*"):
                shutil.rmtree(abandoned)
            with replacing_folder(folder) as partial:
                if is_bucket(shared) and not is_unshared:
                    with contextlib.suppress(FileNotFoundError):
                        _copy(shared, partial)
                if not _open(partial, vocabulary):
                    with _unchanged(name, source, fingerprint):
                        _build(name, source, vocabulary, partial)
                    is_unshared = is_bucket(shared)
        if is_unshared:
            _copy(folder, shared)
    streams = _open(folder, vocabulary)
    assert streams is not None
    return streams


@contextlib.contextmanager
def _unchanged(name: str, source: TextSource, fingerprint: object) -> Iterator[None]:
    """Refuses text that is written to while the block reads it, even if it ends up as it began."""

    def writes() -> list[tuple[int, int, int]]:
        stats = (path.stat() for path in source.paths() if not is_bucket(path))
        return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]

    before = writes()
    yield
    if source.fingerprint() != fingerprint or writes() != before:
        raise UserError(
            f"The corpus for {name} ({source.title}) changed while it was being read. Run again once it is written."
        )


def _copy(source: Path, target: Path) -> None:
    for name in (*_SPLITS, "index.json"):  # The index last, since it says that the rest is whole.
        buckets.copy(source / name, target / name)


def _digest(folder: Path) -> str:
    return hashlib.sha256("".join(sha256(folder / split) for split in _SPLITS).encode()).hexdigest()


def _open(folder: Path, vocabulary: Vocabulary) -> TokenStreams | None:
    """Opens the streams in `folder`, or gives None if they are missing or are not those that were written."""
    try:
        digest = json.loads((folder / "index.json").read_text())["digest"]
        if digest != _digest(folder):
            return None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    dtype = np.dtype(vocabulary.storage_dtype)
    train, validation = (
        np.memmap(path, dtype, "r") if path.stat().st_size else np.empty(0, dtype)
        for path in (folder / split for split in _SPLITS)
    )
    return TokenStreams(train=np.asarray(train), validation=np.asarray(validation), digest=digest)


def _passages(documents: Iterable[str]) -> Iterator[str]:
    """Cuts long documents at line ends or spaces, so that holding one out cannot take much of a corpus."""
    for document in documents:
        start = 0
        while len(document) - start > _LONGEST_PASSAGE:
            limit = start + _LONGEST_PASSAGE
            cut = next((i for x in "\n " if (i := document.rfind(x, start + _LONGEST_PASSAGE // 2, limit)) >= 0), None)
            yield document[start : cut or limit]
            start = cut + 1 if cut else limit
        yield document[start:]


def split_documents(name: str, source: TextSource) -> Iterator[tuple[list[str], list[str]]]:
    """Yields a source's passages a chunk at a time: those to train on, and those held out."""
    documents = _passages(source.documents())
    head = list(itertools.islice(documents, _SMALL_CORPUS_DOCUMENTS))
    if not head:
        raise UserError(f"The corpus for {name} ({source.title}) holds no text.")
    one_in = 10 if len(head) < _SMALL_CORPUS_DOCUMENTS else 100
    for chunk in in_chunks(itertools.chain(head, documents)):
        # Its own text decides a document's split, so neither order nor duplicates can leak it into training.
        parts: tuple[list[str], list[str]] = ([], [])
        for document in chunk:
            parts[zlib.crc32(document.encode()) % one_in == 0].append(document)
        yield parts


def _build(name: str, source: TextSource, vocabulary: Vocabulary, folder: Path) -> None:
    console.say(f"Preparing {name} from {source.title}")
    tokens = 0
    with (
        (folder / "train").open("wb") as train,
        (folder / "validation").open("wb") as validation,
        console.progress() as update,
    ):
        for parts in split_documents(name, source):
            for file, part in zip((train, validation), parts, strict=True):
                ids = vocabulary.encode_joined(part)
                file.write(ids.data)
                tokens += len(ids)
            update(0, f"{name}: {tokens:,} tokens so far")
    (folder / "index.json").write_text(json.dumps({"digest": _digest(folder)}))
