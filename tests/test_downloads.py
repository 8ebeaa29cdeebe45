"""Fetching, against a server on this machine."""

import hashlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nguni_jax.data.files.downloads import Download, DownloadError
from nguni_jax.platform.errors import UserError
from tests import support

pytestmark = pytest.mark.usefixtures("own_cache")

CONTENT = b"NF-OBJ\tMolo\r\n"
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


def download(address, checksum=SHA256):
    return Download(path="owner/repo/a.tsv", url=f"{address}/a.tsv", checksum=checksum)


def test_parallel_jobs_download_once():
    requests = []

    def slowly(*request):
        requests.append(request)
        time.sleep(0.2)
        return 200, CONTENT

    with support.loopback_server(slowly) as address, ThreadPoolExecutor(4) as pool:
        contents = set(pool.map(lambda _: download(address).fetch().path.read_bytes(), range(4)))
    assert (contents, len(requests)) == ({CONTENT}, 1)


def test_a_git_blob_id_serves_as_a_checksum():
    blob = subprocess.run(["git", "hash-object", "--stdin"], input=CONTENT, capture_output=True).stdout.decode().strip()
    with support.loopback_server(lambda *_: (200, CONTENT)) as address:
        assert download(address, f"git:{blob}").fetch().path.read_bytes() == CONTENT


@pytest.mark.parametrize("answer", [(200, CONTENT[:5]), (500, b"")])
def test_a_bad_download_is_not_kept_and_the_next_try_works(answer):
    answers = [(200, CONTENT), answer]
    with support.loopback_server(lambda *_: answers.pop()) as address:
        with pytest.raises(DownloadError, match="Could not download"):
            download(address).fetch()
        assert download(address).locate() is None
        assert download(address).fetch().path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    "page",
    [
        b"\xef\xbb\xbf<!DOCTYPE html>",
        b"<!-- Proxy -->\n<HTML>",
        b'<?xml version="1.0"?><html>',
        b"<head></head>",
    ],
)
def test_a_web_page_is_never_data_whether_downloaded_or_saved_by_hand(page, tmp_path):
    with support.loopback_server(lambda *_: (200, page)) as address, pytest.raises(DownloadError, match="a web page"):
        download(address, checksum=None).fetch()
    (tmp_path / "data/owner/repo/a.tsv").write_bytes(page)
    with pytest.raises(UserError, match="is a web page"):
        download(address, checksum=None).locate()


def test_an_edited_file_is_refused_and_left_alone():
    with support.loopback_server(lambda *_: (200, CONTENT)) as address:
        path = download(address).fetch().path
        path.write_text("my edits")
        with pytest.raises(UserError, match="differs from the benchmark's file"):
            download(address).fetch()
    assert path.read_text() == "my edits"


def test_a_read_only_data_folder_sends_downloads_to_the_cache(tmp_path, own_cache, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    with support.loopback_server(lambda *_: (200, CONTENT)) as address:
        assert download(address).fetch().path.is_relative_to(own_cache)
    assert download(address).locate()


def as_github(path):
    _, owner, repository, _, name = path.split("/", 4)
    return 200, (support.DATA / owner / repository / name).read_bytes()


@support.needs_data
@pytest.mark.system
def test_the_commands_fetch_on_first_use_and_then_stay_off_the_network(tmp_path):
    requests = []

    def github(method, path, body):
        requests.append(path)
        return as_github(path)

    (tmp_path / "out.txt").write_text("imibono\n" * 847)
    with support.loopback_server(github) as address:
        options = {"env": {"NGUNI_GITHUB_URL": address}, "cwd": tmp_path}
        assert "847 not in train" in support.command("score antc_zu out.txt", **options)
        commit = "/uds-lsv/afro-maft/b4525b0b28e596c6febfc0666a0d88f5fd2c03fb"
        assert requests == [f"{commit}/dataset/ANTC/zul/{split}.tsv" for split in ("test", "train")]
        output = support.command("data fetch antc_zu t2x_xh", **options)
        assert "Licence: " in output and "t2x_xh is ready" in output and len(requests) == 9
        for line in "data fetch antc_zu t2x_xh", "data list", "data audit t2x_xh", "score antc_zu out.txt":
            support.command(line, **options)
    assert len(requests) == 9


def test_a_dataset_behind_terms_says_where_to_get_it(t5x):
    output = t5x("data fetch autshumato", fails=True)
    assert "accepting the terms at https://hdl.handle.net/20.500.12185/506" in output
    assert "isiNdebele parallel corpus from https://hdl.handle.net/20.500.12185/572" in output
    assert str(Path("data/sadilar/autshumato-en-ss").absolute()) in output


def test_a_failed_fetch_says_where_to_put_the_file(t5x):
    assert f"and save it as {Path('data/francois-meyer/t2x/train.data').absolute()}" in t5x(
        "data fetch t2x_xh", fails=True
    )


@support.needs_data
def test_a_failed_fetch_does_not_stop_the_others(tmp_path):
    def github(method, path, body):
        return as_github(path) if path.startswith("/francois-meyer/t2x/") else (404, b"")

    with support.loopback_server(github) as address:
        env = {"NGUNI_GITHUB_URL": address, "NGUNI_DATA_DIR": str(tmp_path)}
        output = support.command("data fetch antc_zu t2x_xh", env=env, fails=True)
    assert "antc_zu could not be downloaded" in output and "t2x_xh is ready" in output
