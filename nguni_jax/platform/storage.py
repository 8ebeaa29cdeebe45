"""Says where files are kept, and writes them so that a crash leaves nothing half done."""

import contextlib
import glob
import hashlib
import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs

from nguni_jax.platform.buckets import as_path, files_under, is_bucket
from nguni_jax.platform.errors import UserError


def _usual_folder() -> Path:
    return platformdirs.user_cache_path("nguni-jax")


def _folder(variable: str, default: str) -> Path:
    return as_path(os.environ.get(variable) or str(_usual_folder() / default))


def data_dir() -> Path:
    """Gives the folder of downloads, which holds them as OWNER/REPO/path. It may be read-only."""
    return _folder("NGUNI_DATA_DIR", "data")


def cache_dir() -> Path:
    """Gives the folder of tokenised text and compiled programs, all of which can be made again."""
    return _folder("NGUNI_CACHE_DIR", "cache")


def local_cache_dir() -> Path:
    """Gives the cache for what must be on a disk. It mirrors the main cache, if that is in a bucket."""
    return _usual_folder() / "cache" if is_bucket(cache_dir()) else cache_dir()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*facts: object) -> str:
    """Gives a short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


class Busy(UserError):
    """Another process holds a lock."""


@contextlib.contextmanager
def exclusively(lock_file: Path, refusal: str) -> Iterator[None]:
    """Holds a lock, which the system releases however the process ends."""
    lock = filelock.FileLock(lock_file, blocking=False)
    with writing(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise Busy(refusal) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the destination when a write fails, which the error for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or error}.") from error


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def replace_text(path: Path, text: str) -> None:
    replace_bytes(path, text.encode())


def replace_bytes(path: Path, contents: bytes) -> None:
    """Gives a file new contents, whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        if is_bucket(path):
            path.write_bytes(contents)
            return
        partial.write_bytes(contents)
        flush(partial)
        partial.replace(path)


def set_aside(path: Path) -> Path:
    """Frees a name without losing what it held."""
    names = (path.with_name(f"{path.name}.before-{stamp}") for stamp in itertools.count(round(time.time())))
    return path.rename(next(name for name in names if not name.exists()))


def _remove_abandoned(folder: Path) -> None:
    """Clears away what killed attempts to replace `folder` left. A live attempt holds the lock in its workspace."""
    for workspace in folder.parent.glob(f".{glob.escape(folder.name)}.*.partial"):
        if workspace.name.count(".") == folder.name.count(".") + 3:  # Otherwise it belongs to a longer name.
            with contextlib.suppress(filelock.Timeout, OSError), filelock.FileLock(workspace / "lock", blocking=False):
                if (workspace / "old").exists() and not folder.exists():
                    (workspace / "old").rename(folder)
                shutil.rmtree(workspace)


@contextlib.contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that takes the place of `folder` if the block succeeds."""
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder)
        workspace = Path(tempfile.mkdtemp(".partial", f".{folder.name}.", folder.parent))
        try:
            with filelock.FileLock(workspace / "lock"):
                (new := workspace / "new").mkdir()
                yield new
                for path in files_under(new):
                    flush(path)
                if folder.exists():
                    folder.rename(workspace / "old")
                new.rename(folder)
        finally:
            _remove_abandoned(folder)
