"""Finds a dataset's files on this machine, and downloads those that can be."""

import codecs
import dataclasses
import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Protocol

import filelock

from nguni_jax.data.files.file import File, archive_members, find_files, is_archive
from nguni_jax.platform import console
from nguni_jax.platform.buckets import files_under, is_bucket
from nguni_jax.platform.errors import UserError, first_line
from nguni_jax.platform.storage import data_dir, local_cache_dir, sha256, writing


class DownloadError(UserError):
    """A file is not here, and could not be fetched."""


class Resource(Protocol):
    def locate(self) -> File | None:
        """Finds the file, if it is on this machine. It never uses the network."""

    def fetch(self) -> File:
        """Gives the file, downloaded if need be."""

    def instructions(self) -> str:
        """Says how to get the file by hand."""

    @property
    def is_downloadable(self) -> bool: ...


def _roots() -> tuple[Path, Path]:
    """Gives the data folder, and where downloads go when that is read-only or in a bucket."""
    return data_dir(), local_cache_dir() / "downloads"


def _is_web_page(path: Path) -> bool:
    """Tells whether a file is HTML, which some hosts send with status 200 in place of the file that was asked for."""
    with path.open("rb") as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return start.startswith(b"<") and bool(re.search(rb"<(!doctype html|html|head|body|meta|script|title)\b", start))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Download:
    path: str
    """The file's place under the data folder."""
    url: str
    checksum: str | None = None
    """`sha256:HEX`, `md5:HEX`, or `git:HEX` for a Git blob id."""
    page: str | None = None
    """Where a person would get it, if not at `url`."""

    is_downloadable = True

    def _is_right(self, path: Path) -> bool:
        kind, _, expected = (self.checksum or "").partition(":")
        if kind == "git":
            return hashlib.sha1(b"blob %d\0%b" % (len(data := path.read_bytes()), data)).hexdigest() == expected
        if kind == "md5":
            return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == expected
        return not kind or sha256(path) == expected

    def locate(self) -> File | None:
        for path in (root / self.path for root in _roots()):
            if path.exists() and not path.is_dir():
                if not self._is_right(path):
                    raise UserError(f"{path} differs from the benchmark's file. Move it away, and it is fetched again.")
                if not self.checksum and _is_web_page(path):
                    raise UserError(f"{path} is a web page, not the data. Move it away, and it is fetched again.")
                return File(path)
        return None

    def fetch(self) -> File:
        if file := self.locate():
            return file
        shared, own = _roots()
        is_writable = not is_bucket(shared) and (os.access(shared, os.W_OK) or not shared.exists())
        path = (shared if is_writable else own) / self.path
        with writing(path), filelock.FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                self._direct()._download(path)
        return File(path)

    def _direct(self) -> "Download":
        """Returns a download whose `url` is the file itself, for a subclass that must first ask where that is."""
        return self

    def _download(self, path: Path) -> None:
        import pooch

        def download_and_check(url: str, partial: str, _: object) -> None:
            pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=60)(url, partial, None)
            if _is_web_page(Path(partial)):
                raise OSError("a web page came in its place")
            if not self._is_right(Path(partial)):
                raise OSError("what came does not match its checksum")
            Path(partial).chmod(path.parent.stat().st_mode & 0o666)  # Colleagues may share the folder.

        console.say(f"Downloading {self.url}")
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(self.url, None, path.name, path.parent, downloader=download_and_check)
        except OSError as error:
            raise DownloadError(f"Could not download {self.url}: {first_line(error)}.") from error

    def instructions(self) -> str:
        source = f"{PurePosixPath(self.path).name} from {self.page}" if self.page else self.url
        return f"get {source} and save it as {data_dir() / self.path}"


@dataclasses.dataclass(frozen=True)
class GitHub:
    """A repository at one commit. Calling it with a path gives that file."""

    repository: str
    commit: str
    checksums: Mapping[str, str] = dataclasses.field(repr=False, compare=False)

    def __call__(self, path: str) -> Download:
        host = os.environ.get("NGUNI_GITHUB_URL", "https://raw.githubusercontent.com")
        local = f"{self.repository}/{path}"
        return Download(
            path=local, url=f"{host}/{self.repository}/{self.commit}/{path}", checksum=self.checksums[local]
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class InFolder:
    """The one file whose name matches, anywhere in a folder of the data folder or in an archive there."""

    folder: str
    name: str
    """A regular expression for the file's name, which matches in any letter case."""
    archive: Download | str
    """Where the archive comes from: a download, or words for a person."""

    @property
    def is_downloadable(self) -> bool:
        return isinstance(self.archive, Download)

    def locate(self) -> File | None:
        def matches(name: str) -> bool:
            return not name.startswith(".") and re.fullmatch(self.name, name, re.IGNORECASE) is not None

        if isinstance(self.archive, Download):
            self.archive.locate()  # Checks it.
        paths = [path for root in _roots() for path in files_under(root / self.folder)]
        found = [File(path) for path in paths if matches(path.name)] or [
            File(path, member)
            for path in filter(is_archive, paths)
            for member in archive_members(path)
            if matches(PurePosixPath(member).name)
        ]
        if len(found) > 1:
            raise UserError(f"Both {found[0]} and {found[1]} could be the file wanted. Leave one, unpacked.")
        return found[0] if found else None

    def fetch(self) -> File:
        if isinstance(self.archive, Download) and not self.locate():
            self.archive.fetch()
        if file := self.locate():
            return file
        raise DownloadError(f"{data_dir() / self.folder} holds no file whose name matches {self.name}")

    def instructions(self) -> str:
        if isinstance(self.archive, Download):
            return self.archive.instructions()
        return f"get {self.archive}, and put it, as downloaded or unpacked, in {data_dir() / self.folder}"


@dataclasses.dataclass(frozen=True)
class OwnFile:
    """A file that the user named."""

    file: File

    is_downloadable = False

    @staticmethod
    def matching(patterns: str | list[str]) -> list["OwnFile"]:
        return [OwnFile(file) for file in find_files([patterns] if isinstance(patterns, str) else patterns)]

    def locate(self) -> File:
        return self.file

    fetch = locate

    def instructions(self) -> str:
        return f"supply {self.file}"
