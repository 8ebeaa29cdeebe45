"""Opens users' files, compressed or not, as lines of UTF-8 text."""

import bz2
import contextlib
import dataclasses
import functools
import glob
import gzip
import io
import itertools
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from nguni_jax.platform import buckets
from nguni_jax.platform.buckets import as_path, is_bucket
from nguni_jax.platform.errors import UserError, first_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE_CHARACTERS = 50_000_000

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_SPREADSHEETS = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}
_MOST_STRAY_RETURNS = 100
_READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)


@dataclasses.dataclass(frozen=True)
class File:
    """A file on disk, or one member of a zip or tar archive."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    @property
    def _name(self) -> PurePosixPath:
        return PurePosixPath((self.member or self.path.name).lower())

    @property
    def format(self) -> str:
        """The suffix under any compression: `.jsonl` for `A.JSONL.gz`."""
        return (self._name.with_suffix("") if self._name.suffix in _DECOMPRESSORS else self._name).suffix

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the file as a stream of decompressed bytes."""
        try:
            with contextlib.ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if self.member and _is_zip(self.path):
                    stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(self.member))
                elif self.member:
                    stream = stack.enter_context(tarfile.open(fileobj=stream)).extractfile(self.member) or stream
                if decompress := _DECOMPRESSORS.get(self._name.suffix):
                    stream = stack.enter_context(decompress(stream))
                yield stream
        except _READ_ERRORS as error:
            raise UserError(f"Could not read {self}: {first_line(error)}.") from error

    def refuse_spreadsheet(self) -> None:
        if self.format in _SPREADSHEETS:
            raise UserError(f"{self} is a spreadsheet. Open it, and save the sheet as CSV in UTF-8.")

    def lines(self) -> Iterator[str]:
        """Yields lines that end in LF whatever the file uses, without a byte-order mark."""
        return self._lines(newline=None)

    def counted_lines(self) -> Iterator[str]:
        """Yields the lines of a file whose n-th line is its n-th example, without their ends.

        A CR ends a line only in a file that has no LF between its lines. Elsewhere it would shift the later examples.
        """
        lines = _up_to_line_feeds(self._lines(newline=""))
        head = list(itertools.islice(lines, 1))
        uses_returns = False
        if head and len(head[0]) > 1:  # Only then does it look ahead, since typed input has no next line yet.
            head += itertools.islice(lines, 1)
            uses_returns = len(head) == 1 or len(head[0]) > _MOST_STRAY_RETURNS
        for number, pieces in enumerate(itertools.chain(head, lines), 1):
            if uses_returns:
                yield from (piece.rstrip("\r\n") for piece in pieces)
            elif len(pieces) > _MOST_STRAY_RETURNS:
                raise UserError(f"{self} ends its lines with LF, but from line {number} with CR. Use one of the two.")
            else:
                yield "".join(pieces).rstrip("\r\n")

    def _lines(self, newline: str | None) -> Iterator[str]:
        self.refuse_spreadsheet()
        with self.open() as stream:
            # Bad bytes become surrogates, which `encode` refuses below, where their line is known.
            text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape", newline=newline)
            for number, line in enumerate(iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if number == 1 and line.startswith("PK\x03\x04"):
                    raise UserError(f"{self} is a spreadsheet or a zip archive under another name. Save it as text.")
                try:
                    line.encode()
                except UnicodeEncodeError:
                    raise UserError(f"{self}, line {number}, is not UTF-8 text. Save the file as UTF-8.") from None
                if number == 1 and line.count("\0") > max(1, len(line) // 3):
                    raise UserError(f"{self} looks like UTF-16. Save the file as UTF-8.")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(f"{self}, line {number}, is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
                yield line


def _up_to_line_feeds(pieces: Iterator[str]) -> Iterator[list[str]]:
    """Joins pieces that end in CR with those after them, up to a length that shows the CRs to be no strays."""
    line: list[str] = []
    for piece in pieces:
        line.append(piece)
        if piece.endswith("\n") or len(line) > _MOST_STRAY_RETURNS:
            yield line
            line = []
    if line:
        yield line


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def is_archive(path: Path) -> bool:
    return _is_zip(path) or path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def archive_members(archive: Path) -> list[str]:
    """Lists the files in an archive, less the hidden ones that macOS adds."""
    return _members(archive, 0 if is_bucket(archive) else archive.stat().st_ctime_ns)


@functools.cache
def _members(archive: Path, _changed_at: int) -> list[str]:
    """Lists an archive's files. The result is cached, because listing a tar archive decompresses all of it."""
    try:
        if _is_zip(archive):
            with archive.open("rb") as stream, zipfile.ZipFile(stream) as zipped:
                names = [member.filename for member in zipped.infolist() if not member.is_dir()]
        else:
            with archive.open("rb") as stream, tarfile.open(fileobj=stream) as tarred:
                names = [member.name for member in tarred if member.isfile()]
    except _READ_ERRORS as error:
        raise UserError(f"Could not read {archive}: {first_line(error)}.") from error
    return [name for name in names if not PurePosixPath(name).name.startswith(".")]


def find_files(patterns: Sequence[str]) -> list[File]:
    """Finds the files that paths or globs name, each once and in a stable order."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        literal = as_path(pattern)
        if literal.is_dir():
            raise UserError(f"{pattern} is a folder. Name its files, as in '{literal / '*.txt'}'.")
        paths = buckets.matching(pattern) if is_bucket(pattern) else _local_matches(literal)
        if not paths:
            raise UserError(f"No file matches {pattern}.")
        for path in paths:
            found.setdefault(buckets.resolved(path), path)
    return [_only_member(path) if _is_zip(path) else File(path) for path in found.values()]


def _local_matches(literal: Path) -> list[Path]:
    matches = [literal] if literal.exists() else map(Path, glob.glob(str(literal), recursive=True))  # noqa: PTH207
    return sorted(path for path in matches if path.is_file())


def _only_member(archive: Path) -> File:
    members = archive_members(archive)
    if len(members) != 1:
        raise UserError(f"{archive} holds {len(members)} files. Unpack it, and name those to use.")
    return File(archive, members[0])
