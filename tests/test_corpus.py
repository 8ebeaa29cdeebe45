"""Sources, the token cache, the held-out split and sampling."""

import dataclasses
import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.catalogue import SPAN_CORRUPTION
from nguni_jax.data.noise import noise_scheme
from nguni_jax.data.sampling import Windows, examples_drawn, sampling_shares
from nguni_jax.data.unlabelled import UnlabelledExamples
from nguni_jax.data.vocabularies import ByteVocabulary
from nguni_jax.errors import UserError
from tests import support
from tests.test_readers import zipped

pytestmark = pytest.mark.usefixtures("own_cache")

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


def test_a_cache_that_was_cut_short_is_built_again(tmp_path, own_cache):
    corpus = corpus_of(tmp_path, xh=LINES)
    expected = split_lines(corpus)
    next(own_cache.rglob("train")).write_bytes(b"cut")
    assert split_lines(corpus) == expected


def test_a_failed_preparation_leaves_no_cache(tmp_path, own_cache):
    corpus = corpus_of(tmp_path, xh=LINES)
    (tmp_path / "xh.txt").write_bytes(b"umugca\n" * 300_000 + b"\xff")
    with pytest.raises(UserError, match="line 300001"):
        corpus.prepare(BYTES)
    assert not list(own_cache.rglob("train"))


def test_mc4_is_read_from_local_copies(tmp_path):
    folder = tmp_path / "data/allenai/c4/multilingual"
    folder.mkdir(parents=True)
    for shard in range(2):
        records = ({"text": f"{line}\nok", "timestamp": "2020-01-01T00:00:00Z", "url": "u"} for line in LINES[shard::2])
        text = "\n".join(map(json.dumps, records))
        (folder / f"c4-xh.tfrecord-0000{shard}-of-00002.json.gz").write_bytes(gzip.compress(text.encode()))
    assert sorted(chain(*split_lines(SPAN_CORRUPTION))) == sorted(LINES + ["ok"] * len(LINES))


def test_an_unreachable_hub_lists_everything_to_fetch(tmp_path):
    with support.loopback_server(lambda *_: (404, b"")) as address:
        output = support.command(
            "train --gin_file=demo.gin --gin.MIXTURE_OR_TASK_NAME=nguni_span_corruption",
            env={"HF_ENDPOINT": address},
            cwd=tmp_path,
            fails=True,
        )
    assert f"--local-dir '{tmp_path}/data/allenai/c4' multilingual/c4-zu.tfrecord-00000-of-00008.json.gz" in output
    assert f"20.500.12185/348 and save it as {tmp_path}/data/sadilar/nchlt-text/corpora.nchlt.ss.zip" in output


def nchlt_at(address):
    source = SPAN_CORRUPTION.sources["nr"]
    source = dataclasses.replace(source, archive=dataclasses.replace(source.archive, url=f"{address}/nr.zip"))
    return dataclasses.replace(SPAN_CORRUPTION, sources={"nr": source})


def test_nchlt_is_downloaded_once_and_read_without_its_licence_or_markers():
    clean = "\ufeffLicence\r\nName: NCHLT\r\n\r\n<fn>a.txt</fn>\r\nLotjhani\r\n\ufeff<fn>b.txt</fn>\r\nNgiyathokoza\r\n"
    archive = zipped(
        {"nr/2.Corpora/CORP.NCHLT.nr.RAW.2.0.txt": "<fn>a</fn>\nraw", "nr/2.Corpora/CORP.NCHLT.nr.CLEAN.2.0.txt": clean}
    )
    with support.loopback_server(lambda *_: (200, archive)) as address:
        first = split_lines(nchlt_at(address), "nr")
    assert sorted(chain(*first)) == ["Lotjhani", "Ngiyathokoza"]
    assert split_lines(nchlt_at(address), "nr") == first


@pytest.mark.parametrize("answer", [(404, b""), (200, b"<html>Accept the terms</html>")])
def test_a_failed_nchlt_download_keeps_nothing_and_says_what_to_do(answer, tmp_path):
    with (
        support.loopback_server(lambda *_: answer) as address,
        pytest.raises(UserError, match=r"12185/308 and save it as"),
    ):
        nchlt_at(address).prepare(BYTES)
    assert [path for path in support.snapshot(tmp_path / "data") if path.suffix != ".lock"] == []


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
    first, second = windows.between(0, 100), windows.between(100, 200)
    assert len(np.unique(first)) == len(np.unique(second)) == 10_000
    assert len(set(first[:, 0]) & set(second[:, 0])) < 100
    np.testing.assert_array_equal(windows.between(95, 105), np.vstack([first[95:], second[:5]]))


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
