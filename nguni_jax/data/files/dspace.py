"""Downloads from a DSpace 7 repository, such as SADiLaR's, through its REST interface.

The older `/bitstream/handle/` links lead to its web application, which may answer with a page and status 200.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from nguni_jax.data.files.downloads import Download, DownloadError
from nguni_jax.platform.errors import first_line


@dataclasses.dataclass(frozen=True, kw_only=True)
class DSpaceDownload(Download):
    """The file of an item that has the same name as `path`. `url` is the item's, as in `API/pid/find?id=hdl:HANDLE`."""

    def _direct(self) -> Download:
        name = PurePosixPath(self.path).name
        failure = f"Could not download {name} by way of {self.url}"
        try:
            files = {file["name"]: file for file in _deposited_files(_get(self.url))}
            if name not in files:
                raise DownloadError(f"{failure}: the item holds {', '.join(files) or 'no files'}.")
            checksum = files[name]["checkSum"]
            if checksum["checkSumAlgorithm"].upper() != "MD5":
                raise DownloadError(f"{failure}: the repository gives no MD5 to check it against.")
            url = files[name]["_links"]["content"]["href"]
            return Download(path=self.path, url=url, checksum=f"md5:{checksum['value'].lower()}")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DownloadError(f"{failure}: the answer was not DSpace's JSON, and may be a web page.") from error
        except OSError as error:
            raise DownloadError(f"{failure}: {first_line(error)}.") from error


def _get(url: str) -> Any:
    import requests

    response = requests.get(url, headers={"Accept": "application/json"}, timeout=60)
    response.raise_for_status()
    return response.json()


def _children(parent: Any, kind: str) -> Iterator[Any]:
    """Yields an item's bundles or a bundle's bitstreams, from every page of their list."""
    link = parent["_links"][kind]
    while link:
        page = _get(link["href"])
        yield from page.get("_embedded", {}).get(kind, [])
        link = page["_links"].get("next")


def _deposited_files(item: Any) -> Iterator[Any]:
    """Yields the files in an item's ORIGINAL bundle. Other bundles hold its licence, thumbnails and extracted text."""
    for bundle in _children(item, "bundles"):
        if bundle["name"] == "ORIGINAL":
            yield from _children(bundle, "bitstreams")
