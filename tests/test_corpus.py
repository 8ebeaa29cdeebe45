"""Sources, the token cache, the held-out split and sampling."""

import contextlib
import dataclasses
import gzip
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.catalogue import SPAN_CORRUPTION
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.corpus.overlap import TestSets
from nguni_jax.data.corpus.sources import HubText, LocalText
from nguni_jax.data.corpus.unlabelled import UnlabelledExamples
from nguni_jax.data.sampling import Windows, examples_drawn, sampling_shares
from nguni_jax.data.vocabularies import ByteVocabulary, SpecialIds
from nguni_jax.models.t5.noise_schemes import noise_scheme
from nguni_jax.platform.errors import UserError
from tests import support
from tests.test_overlap import task_testing_on
from tests.test_readers import zipped

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("own_cache")]

BYTES = ByteVocabulary()
LINES = [f"umugca {n}" for n in range(3000)]


def corpus_of(folder, **languages):
    for language, lines in languages.items():
        (folder / f"{language}.txt").write_text("\n".join(lines))
    return SPAN_CORRUPTION.with_files({language: str(folder / f"{language}.txt") for language in languages})


def split_lines(corpus, language="xh"):
    streams = corpus.prepare_language(language, BYTES)
    return [BYTES.decode(tokens).split("\n")[:-1] for tokens in (streams.train, streams.validation)]


def examples_of(corpus, seed=0, batch_size=64):
    lengths = {"inputs": 128, "targets": 24}
    return UnlabelledExamples(
        corpus, BYTES, noise_scheme(BYTES), lengths=lengths, batch_size=batch_size, seed=seed, validation_examples=9
    )


@pytest.mark.parametrize("masked", [False, True])
def test_a_host_builds_only_its_rows_and_they_are_those_of_the_whole_batch(masked, tmp_path):
    examples = examples_of(corpus_of(tmp_path, xh=LINES, zu=LINES[:900]), batch_size=16)
    if masked:
        examples.noise = Masking(density=0.5, special=SpecialIds(start=0, pad=1, end=2, mask=300), size=384)
    whole = examples.training_batch(3)

    @given(st.sets(st.integers(0, 15), min_size=1))
    def check(rows):
        is_own = np.isin(np.arange(16), list(rows))
        for name, built in examples.training_batch(3, np.flatnonzero(is_own)).items():
            np.testing.assert_array_equal(built, whole[name] * is_own[:, None])

    check()


def test_the_split_survives_reordering_duplicates_and_more_text(tmp_path):
    train, held_out = split_lines(corpus_of(tmp_path, xh=LINES))
    assert sorted(train + held_out) == sorted(LINES)
    assert 15 < len(held_out) < 45
    later_train, later_held_out = split_lines(corpus_of(tmp_path, xh=[*LINES[::-1], *LINES, "omunye"]))
    assert set(held_out) <= set(later_held_out)
    assert not set(later_train) & set(later_held_out)


def test_a_book_on_one_line_is_held_out_in_passages(tmp_path):
    words = [f"igama{n}" for n in range(150_000)]
    train, held_out = split_lines(corpus_of(tmp_path, xh=[" ".join(words)]))
    assert sorted(" ".join(train + held_out).split()) == sorted(words)
    assert 0.03 < len(held_out) / len(train) < 0.25


def test_a_cache_is_built_once_even_by_jobs_that_start_together(tmp_path, capfd):
    corpus = corpus_of(tmp_path, xh=LINES)
    with ThreadPoolExecutor(4) as pool:
        digests = set(pool.map(lambda _: corpus.prepare(BYTES)["xh"].digest, range(4)))
    assert len(digests) == capfd.readouterr().err.count("Preparing") == 1


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("train", lambda _: b"cut"),
        ("train", lambda tokens: bytes(len(tokens))),
        ("validation", lambda tokens: bytes(len(tokens))),
        ("index.json", lambda _: b"{}"),
        ("index.json", lambda _: b"[]"),
    ],
)
def test_a_damaged_cache_is_built_again(file, damage, tmp_path, own_cache):
    corpus = corpus_of(tmp_path, xh=LINES)
    expected = split_lines(corpus)
    path = next(own_cache.rglob(file))
    path.write_bytes(damage(path.read_bytes()))
    assert split_lines(corpus) == expected


@pytest.mark.parametrize("is_restored_in_time", [False, True])
def test_a_corpus_rewritten_while_it_is_tokenised_leaves_no_cache(is_restored_in_time, tmp_path, monkeypatch):
    corpus, read = corpus_of(tmp_path, xh=LINES), LocalText.documents

    def read_during_a_copy(source):
        corpus_of(tmp_path, xh=LINES[:60])
        yield from read(source)
        if is_restored_in_time:
            corpus_of(tmp_path, xh=LINES)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="changed while it was being read"):
        patch.setattr(LocalText, "documents", read_during_a_copy)
        corpus.prepare(BYTES)
    assert sorted(chain(*split_lines(corpus_of(tmp_path, xh=LINES)))) == sorted(LINES)


def test_a_truncated_compiled_program_is_written_again(tmp_path):
    program = "from nguni_jax.platform.devices import *; keep_compiled_programs(); jax.jit(lambda x: x + 1)(1)"
    env = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | env, check=True)
    (entry,) = tmp_path.glob("*lambda*-cache")
    os.truncate(entry, 20)
    subprocess.run([sys.executable, "-c", program], env=os.environ | env, check=True)
    assert entry.stat().st_size > 20


def test_a_failed_preparation_leaves_no_cache(tmp_path, own_cache):
    corpus = corpus_of(tmp_path, xh=LINES)
    (tmp_path / "xh.txt").write_bytes(b"umugca\n" * 300_000 + b"\xff")
    with pytest.raises(UserError, match="line 300001"):
        corpus.prepare(BYTES)
    assert not list(own_cache.rglob("train"))


def mc4_shards():
    shards = {}
    for shard in range(2):
        records = ({"text": f"{line}\nok", "timestamp": "2020-01-01T00:00:00Z", "url": "u"} for line in LINES[shard::2])
        text = "\n".join(map(json.dumps, records))
        shards[f"c4-xh.tfrecord-0000{shard}-of-00002.json.gz"] = gzip.compress(text.encode())
    return shards


def test_mc4_is_read_from_local_copies(tmp_path):
    folder = tmp_path / "data/allenai/c4/multilingual"
    folder.mkdir(parents=True)
    for name, contents in mc4_shards().items():
        (folder / name).write_bytes(contents)
    assert sorted(chain(*split_lines(SPAN_CORRUPTION))) == sorted(LINES + ["ok"] * len(LINES))


def test_mc4s_shards_are_downloaded_by_name_with_no_listing(tmp_path, monkeypatch):
    commit = SPAN_CORRUPTION.sources["xh"].revision
    files = {f"/datasets/allenai/c4/resolve/{commit}/multilingual/{name}": x for name, x in mc4_shards().items()}
    requests = []

    def hub(method, path, body):
        requests.append(path)
        if path not in files:
            return 404, b""
        return 200, files[path], {"X-Repo-Commit": commit, "ETag": hashlib.sha256(files[path]).hexdigest()}

    with support.loopback_server(hub) as address:
        env = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub")}
        support.command("data fetch nguni_span_corruption", "--gin.CORPUS={'xh': 'default'}", env=env)
    assert {path for path in requests if "allenai" in path} == files.keys()
    monkeypatch.setattr(HubText, "documents", None)  # The command's tokens are found, with no second download.
    assert sorted(chain(*split_lines(SPAN_CORRUPTION))) == sorted(LINES + ["ok"] * len(LINES))


NCHLT = zipped(
    {
        "nr/2.Corpora/CORP.NCHLT.nr.RAW.2.0.txt": "<fn>a</fn>\nraw",
        "nr/2.Corpora/CORP.NCHLT.nr.CLEAN.2.0.txt": "\ufeffLicence\r\nName: NCHLT\r\n\r\n"
        "<fn>a.txt</fn>\r\nLotjhani\r\n\ufeff<fn>b.txt</fn>\r\nNgiyathokoza\r\n",
    }
)
FIND_NCHLT = "/server/api/pid/find?id=hdl:20.500.12185/308"
WEB_PAGE = 200, b"<!DOCTYPE html><html><ds-app></ds-app></html>"


@contextlib.contextmanager
def sadilar(changes=None):
    """Serves isiNdebele's item as DSpace 7 does, and a web page at every other path."""

    def document(links, **fields):
        return fields | {"_links": {name: {"href": address + path} for name, path in links.items()}}

    def listing(kind, entries, **links):
        return 200, json.dumps(document(links, _embedded={kind: entries})).encode()

    def bitstream(name, path):
        checksum = {"checkSumAlgorithm": "MD5", "value": hashlib.md5(NCHLT).hexdigest()}
        return document({"content": path}, name=name, checkSum=checksum)

    with support.loopback_server(lambda _, path, body: answers.get(path, WEB_PAGE)) as address:
        bundles = [document({"bitstreams": f"/{name}"}, name=name) for name in ("LICENSE", "ORIGINAL")]
        answers = {
            FIND_NCHLT: (302, b"", {"Location": f"{address}/item"}),
            "/item": (200, json.dumps(document({"bundles": "/bundles"})).encode()),
            "/bundles": listing("bundles", bundles),
            "/ORIGINAL": listing("bitstreams", [bitstream("README.txt", "/readme")], next="/ORIGINAL?page=1"),
            "/ORIGINAL?page=1": listing("bitstreams", [bitstream("corpora.nchlt.nr.zip", "/content")]),
            "/content": (200, NCHLT),
        } | (changes or {})
        yield address


def nchlt_at(address):
    source = SPAN_CORRUPTION.sources["nr"]
    url = source.archive.url.replace(os.environ["NGUNI_SADILAR_URL"], address)
    assert url.startswith(address)
    source = dataclasses.replace(source, archive=dataclasses.replace(source.archive, url=url))
    return dataclasses.replace(SPAN_CORRUPTION, sources={"nr": source})


def test_nchlt_is_downloaded_once_and_read_without_its_licence_or_markers():
    with sadilar() as address:
        first = split_lines(nchlt_at(address), "nr")
    assert sorted(chain(*first)) == ["Lotjhani", "Ngiyathokoza"]
    assert split_lines(nchlt_at(address), "nr") == first


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [
        (FIND_NCHLT, (404, b""), "404"),
        (FIND_NCHLT, WEB_PAGE, "not DSpace's JSON"),
        ("/bundles", (200, b"[]"), "not DSpace's JSON"),
        ("/ORIGINAL?page=1", (200, b'{"_links": {}}'), "the item holds README.txt"),
        ("/content", (401, b""), "401"),
        ("/content", WEB_PAGE, "a web page came"),
        ("/content", (200, NCHLT[:-1]), "does not match its checksum"),
    ],
    ids=["no item", "page for item", "other JSON", "no such file", "login", "page for file", "cut short"],
)
def test_a_failed_nchlt_download_keeps_nothing_and_says_what_to_do(path, answer, cause, tmp_path):
    with sadilar({path: answer}) as address, pytest.raises(UserError, match=rf"(?s){cause}.*12185/308 and save it as"):
        nchlt_at(address).prepare(BYTES)
    assert [path for path in support.snapshot(tmp_path / "data") if path.suffix != ".lock"] == []


def test_an_unreachable_hub_lists_everything_to_fetch(tmp_path):
    with sadilar() as repository, support.loopback_server(lambda *_: (404, b"")) as hub:
        output = support.command(
            "train --gin_file=demo.gin --gin.MIXTURE_OR_TASK_NAME=nguni_span_corruption",
            "--gin.CORPUS={'xh': 'default', 'zu': 'default', 'nr': 'default'}",
            env={"HF_ENDPOINT": hub, "HF_HUB_CACHE": str(tmp_path / "hub"), "NGUNI_SADILAR_URL": repository},
            cwd=tmp_path,
            fails=True,
        )
    assert "Could not download multilingual/c4-xh" in output
    assert f"--local-dir '{tmp_path}/data/allenai/c4' multilingual/c4-zu.tfrecord-00000-of-00008.json.gz" in output
    assert "save it as" not in output


@pytest.mark.parametrize("drops_overlap", [False, True])
def test_the_small_archives_are_fetched_before_mc4(drops_overlap, tmp_path, monkeypatch):
    monkeypatch.setattr(HubText, "documents", lambda _: pytest.fail("mC4 came first"))
    corpus = SPAN_CORRUPTION.without_overlap(TestSets([task_testing_on("a")])) if drops_overlap else SPAN_CORRUPTION
    with pytest.raises(UserError) as refusal:
        corpus.prepare(BYTES)
    assert f"12185/348 and save it as {tmp_path}/data/sadilar/nchlt-text/corpora.nchlt.ss.zip" in str(refusal.value)


def test_the_papers_sizes_give_its_shares():
    shares = sampling_shares([60e6, 200e6, 450e3, 500e3], SPAN_CORRUPTION.alpha)
    np.testing.assert_allclose(shares, [0.344, 0.494, 0.079, 0.082], atol=6e-4)


def test_batches_hold_each_languages_share_of_tokens_whatever_its_line_length(tmp_path):
    lines = {
        letter: [letter * (length + n % 50) for n in range(count)]
        for letter, length, count in [("a", 2000, 400), ("b", 1, 900), ("c", 30, 200)]
    }
    examples = examples_of(corpus_of(tmp_path, **lines))
    batches = [examples.training_batch(step) for step in range(30)]
    text = BYTES.decode(
        np.concatenate([np.hstack([b["encoder_input_tokens"], b["decoder_target_tokens"]]) for b in batches]).ravel()
    )
    sizes = np.array([len(examples.streams[letter].train) for letter in "abc"])
    letters_per_token = [np.mean(examples.streams[letter].train != 13) for letter in "abc"]
    tokens = np.array([text.count(letter) for letter in "abc"]) / letters_per_token
    np.testing.assert_allclose(tokens / tokens.sum(), sizes**0.3 / np.sum(sizes**0.3), atol=2e-3)
    np.testing.assert_allclose(list(examples.tokens_trained(0, 30).values()), tokens, rtol=5e-3)


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=8), st.floats(0, 1), st.integers(0, 10**10))
def test_each_example_comes_from_exactly_one_source(sizes, alpha, total):
    shares = sampling_shares(sizes, alpha)
    before, after = examples_drawn(total, shares), examples_drawn(total + 1, shares)
    assert sum(before) == total
    assert sorted(np.subtract(after, before)) == [0] * (len(sizes) - 1) + [1]
    np.testing.assert_allclose(before, shares * total, atol=len(sizes) + total * 1e-6)


def test_an_epoch_covers_the_text_once_and_the_next_cuts_it_elsewhere():
    windows = Windows(np.arange(10_007), length=100, seed=0, name="xh")
    first, second = windows.take(range(100)), windows.take(range(100, 200))
    assert len(np.unique(first)) == len(np.unique(second)) == 10_000
    assert len(set(first[:, 0]) & set(second[:, 0])) < 100
    np.testing.assert_array_equal(windows.take(range(95, 105)), np.vstack([first[95:], second[:5]]))


def test_a_batch_depends_on_seed_and_step_alone(tmp_path):
    def inputs(examples, step):
        return examples.training_batch(step)["encoder_input_tokens"].tolist()

    used = examples_of(corpus_of(tmp_path, xh=LINES, zu=LINES[:500]))
    seen = [inputs(used, step) for step in range(9)]
    reordered = corpus_of(tmp_path, zu=LINES[:500], xh=LINES)
    assert inputs(examples_of(reordered), 8) == seen[8] != inputs(examples_of(reordered, seed=1), 8)
    assert len({tuple(row) for batch in seen for row in batch}) > 0.98 * 9 * 64


def test_validation_is_the_same_for_every_seed(tmp_path):
    corpus = corpus_of(tmp_path, xh=LINES)
    np.testing.assert_equal(examples_of(corpus, 0).validation_sets(), examples_of(corpus, 1, 7).validation_sets())
