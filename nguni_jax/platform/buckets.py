"""Handles paths in Google Cloud Storage, where an object appears whole but cannot be renamed, appended to or locked."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, cast

from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError, first_line


def is_bucket(path: str | PurePath) -> bool:
    return str(path).startswith("gs://")


def as_path(name: str) -> Path:
    """Turns a name into a path. A bucket's path has the methods of a local one that make sense there."""
    if not is_bucket(name):
        return Path(name).expanduser()
    _set_up_clients()
    from etils import epath

    return cast(Path, epath.Path(name.rstrip("/")))


@functools.cache
def _set_up_clients() -> None:
    """Sends paths in buckets through gcsfs's plain HTTP client, unless the environment asks for another."""
    os.environ.setdefault("EPATH_USE_TF", "false")
    import fsspec
    from gcsfs.core import GCSFileSystem

    # Other hosts and TensorStore write there too.
    fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)
    # gcsfs's default class asks for each bucket's layout over gRPC, and raises where that is blocked. Setting its
    # variable here would come too late in a program that has already imported it.
    if "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" not in os.environ:
        for protocol in GCSFileSystem.protocol:
            fsspec.register_implementation(protocol, GCSFileSystem, clobber=True)


def resolved(path: Path) -> Path:
    return path if is_bucket(path) else path.resolve()


def files_under(folder: Path) -> list[Path]:
    """Lists the files in a folder at any depth, in order."""
    if not is_bucket(folder):
        return sorted(path for path in folder.rglob("*") if path.is_file())
    return _files(_file_system().find(f"{folder}/", detail=True))


def matching(pattern: str) -> list[Path]:
    return _files(_file_system().glob(pattern, detail=True))


def _files(found: dict[str, dict[str, Any]]) -> list[Path]:
    return [as_path(f"gs://{name}") for name in sorted(found) if found[name]["type"] == "file" and name[-1] != "/"]


def _file_system() -> Any:
    _set_up_clients()
    import fsspec

    return fsspec.filesystem("gs")


def copy(source: Path, target: Path) -> None:
    if not is_bucket(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as old, target.open("wb") as new:
        shutil.copyfileobj(old, new, 1 << 24)


def remove_folder(folder: Path) -> None:
    if is_bucket(folder):
        cast(Any, folder).rmtree(missing_ok=True)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def as_user_error(error: Exception) -> UserError | None:
    """Turns an error of gcsfs, or of the clients that it uses, into a UserError. Any other error gives None."""
    if type(error).__module__.startswith(("gcsfs.", "google.auth", "google.api_core", "aiohttp.")):
        return UserError(
            f"The bucket refused or could not be reached: {first_line(error)}. Check its name, and your login."
        )
    return None


class Staged:
    """A folder to work in with renames, appends and locks. For a bucket it is a copy, which `push` sends back."""

    def __init__(self, folder: Path, local: Path) -> None:
        self._folder, self.local = folder, local
        self._pushed, self._pushed_at = self._versions(), time.monotonic()
        self._push_seconds = 0.0

    def _versions(self) -> dict[Path, tuple[int, int]]:
        if self.local == self._folder:
            return {}
        stats = {
            path.relative_to(self.local): path.stat() for path in files_under(self.local) if path.name[-5:] != ".lock"
        }
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def push(self) -> None:
        """Uploads what has changed.

        Large files go first and deletions last, so that a kill loses nothing and leaves no index without data.
        """
        started, versions = time.monotonic(), self._versions()
        for name in sorted(versions, key=versions.__getitem__, reverse=True):
            if versions[name] != self._pushed.get(name):
                copy(self.local / name, self._folder / name)
        for name in self._pushed.keys() - versions.keys():
            (self._folder / name).unlink(missing_ok=True)
        self._pushed, self._pushed_at = versions, time.monotonic()
        self._push_seconds = self._pushed_at - started

    def push_now_and_then(self) -> None:
        """Pushes each minute, or less often if that would take over 2% of the time.

        The next try makes up for a failure.
        """
        if time.monotonic() - self._pushed_at >= max(60, 50 * self._push_seconds):
            try:
                self.push()
            except Exception as error:
                self._pushed_at = time.monotonic()
                console.warn(f"Could not upload to {self._folder} this time: {first_line(error)}.")

    def shown(self, path: Path) -> Path:
        """Gives the path in the real folder of a file in the copy."""
        return self._folder / path.relative_to(self.local)


@contextlib.contextmanager
def staged(folder: Path, wanted: Callable[[PurePath], bool] = lambda name: True) -> Iterator[Staged]:
    """Yields a local folder to work in.

    `wanted` chooses, by their names inside it, the files that the work must see.
    """
    if not is_bucket(folder):
        yield Staged(folder, folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        local = Path(scratch, folder.name)
        local.mkdir()
        for path in files_under(folder):
            if wanted(name := PurePath(str(path).removeprefix(f"{folder}/"))):
                copy(path, local / name)
        stage = Staged(folder, local)
        try:
            yield stage
        finally:
            stage.push()
