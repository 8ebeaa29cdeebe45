"""Defines the places that a language's unlabelled text can come from."""

import abc
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from nguni_jax.data.files.downloads import Download, DownloadError
from nguni_jax.data.files.file import File, archive_members, find_files
from nguni_jax.data.files.readers import read_documents, tidy_documents
from nguni_jax.platform.errors import UserError, first_line
from nguni_jax.platform.storage import data_dir, sha256


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextSource(abc.ABC):
    title: str
    """What a model card calls the text."""
    licence: str

    @abc.abstractmethod
    def fingerprint(self) -> object:
        """Gives a JSON value that changes whenever the documents do."""

    @abc.abstractmethod
    def documents(self) -> Iterator[str]: ...

    @abc.abstractmethod
    def paths(self) -> list[Path]:
        """Lists the files that the documents are read from, leaving out those in the hub's own cache."""

    def fetch_if_small(self) -> None:
        """Downloads the text now if that is quick. A large download waits until the documents are read."""
        return None

    def instructions(self) -> str | None:
        """Says how to fetch the text by hand, if it is not on this machine."""
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilteredText(TextSource):
    """Some of another source's text."""

    source: TextSource

    def paths(self) -> list[Path]:
        return self.source.paths()

    def fetch_if_small(self) -> None:
        self.source.fetch_if_small()

    def instructions(self) -> str | None:
        return self.source.instructions()


@dataclasses.dataclass(frozen=True, kw_only=True)
class LocalText(TextSource):
    patterns: tuple[str, ...]
    column: str = "text"

    def fingerprint(self) -> object:
        return self.column, [(file.format, sha256(file.path)) for file in find_files(self.patterns)]

    def paths(self) -> list[Path]:
        return [file.path for file in find_files(self.patterns)]

    def documents(self) -> Iterator[str]:
        return itertools.chain.from_iterable(read_documents(file, self.column) for file in find_files(self.patterns))


@dataclasses.dataclass(frozen=True, kw_only=True)
class HubText(TextSource):
    """JSON Lines files at a pinned commit of a Hugging Face dataset, downloaded unless there are local copies."""

    repository: str
    revision: str
    files: tuple[str, ...]

    def _copies(self) -> list[Path]:
        return [data_dir() / self.repository / name for name in self.files]

    def _is_local(self) -> bool:
        return all(path.exists() for path in self._copies())

    def fingerprint(self) -> object:
        return list(map(sha256, self._copies())) if self._is_local() else (self.repository, self.revision, self.files)

    def paths(self) -> list[Path]:
        return self._copies() if self._is_local() else []

    def _download(self, name: str) -> Path:
        """Fetches one file into the hub's cache. `datasets` would list its folder, at a cost of over 100 requests."""
        import huggingface_hub

        try:
            path = huggingface_hub.hf_hub_download(self.repository, name, repo_type="dataset", revision=self.revision)
        except Exception as error:  # The hub client passes on its HTTP library's errors.
            raise DownloadError(f"Could not download {name} from {self.repository}: {first_line(error)}.") from error
        return Path(path)

    def documents(self) -> Iterator[str]:
        for path in self._copies() if self._is_local() else map(self._download, self.files):
            yield from read_documents(File(path), "text")

    def instructions(self) -> str | None:
        if self._is_local():
            return None
        return (
            f"hf download {self.repository} --repo-type dataset --revision {self.revision} "
            f"--local-dir '{data_dir() / self.repository}' {' '.join(self.files)}"
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NchltText(TextSource):
    """The clean corpus inside one of SADiLaR's NCHLT text archives."""

    archive: Download
    member: str

    def fetch_if_small(self) -> None:
        self.archive.fetch()

    def fingerprint(self) -> object:
        return sha256(self.archive.fetch().path), self.member

    def paths(self) -> list[Path]:
        return [self.archive.fetch().path]

    def documents(self) -> Iterator[str]:
        path = self.archive.fetch().path
        members = [name for name in archive_members(path) if name.endswith(self.member)]
        if not members:
            raise UserError(f"{path} holds no {self.member}. Get the archive again from {self.archive.page}")
        # A licence precedes the first <fn>file name</fn> marker.
        lines = itertools.dropwhile(lambda line: "<fn>" not in line, File(path, members[0]).lines())
        return tidy_documents(re.sub("<fn>.*?</fn>", "", line) for line in lines)

    def instructions(self) -> str | None:
        return None if self.archive.locate() else self.archive.instructions()
