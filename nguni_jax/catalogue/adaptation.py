"""Declares the unlabelled text that models are adapted on."""

import os
from pathlib import Path

from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.sources import HubText, LocalText, NchltText
from nguni_jax.data.files.dspace import DSpaceDownload


def _mc4(language: str, shards: int) -> HubText:
    return HubText(
        title=f"mC4 {language} (allenai/c4)",
        licence="ODC-BY 1.0",
        repository="allenai/c4",
        revision="1ddc917116b730e1859edef32896ec5c16be51d0",
        files=tuple(f"multilingual/c4-{language}.tfrecord-{n:05}-of-{shards:05}.json.gz" for n in range(shards)),
    )


def _nchlt(language: str, handle: int) -> NchltText:
    host = os.environ.get("NGUNI_SADILAR_URL", "https://repo.sadilar.org")
    return NchltText(
        title=f"NCHLT Text Corpus {language} (CTexT, North-West University; SADiLaR)",
        licence="CC BY 2.5 ZA",
        archive=DSpaceDownload(
            path=f"sadilar/nchlt-text/corpora.nchlt.{language}.zip",
            url=f"{host}/server/api/pid/find?id=hdl:20.500.12185/{handle}",
            page=f"https://hdl.handle.net/20.500.12185/{handle}",
        ),
        member=f"2.Corpora/CORP.NCHLT.{language}.CLEAN.2.0.txt",
    )


def _sample(language: str) -> LocalText:
    return LocalText(
        title=f"the model-written {language} sample in nguni-jax",
        licence="Apache-2.0",
        patterns=(str(Path(__file__).with_name("model_written_sample") / f"{language}.txt"),),
    )


SPAN_CORRUPTION = Corpus(
    name="nguni_span_corruption",
    preset="nguni_byt5.gin",
    alpha=0.3,
    sources={
        "xh": _mc4("xh", shards=2),
        "zu": _mc4("zu", shards=8),
        "nr": _nchlt("nr", handle=308),
        "ss": _nchlt("ss", handle=348),
    },
)

MASKED_LM = Corpus(
    name="nguni_mlm",
    objective="masked_lm",
    tokenizer="FacebookAI/xlm-roberta-base",
    vocabulary_size=250_002,
    preset="nguni_xlmr.gin",
    alpha=SPAN_CORRUPTION.alpha,
    sources=SPAN_CORRUPTION.sources,
)

CAUSAL_LM = Corpus(
    name="nguni_lm",
    objective="causal_lm",
    tokenizer="Qwen/Qwen3-0.6B-Base",
    preset="nguni_lm.gin",
    alpha=SPAN_CORRUPTION.alpha,
    sources=SPAN_CORRUPTION.sources,
)

DEMO = Corpus(
    name="demo_span_corruption",
    preset="demo.gin",
    fetches_test_sets=False,
    alpha=0.3,
    sources={language: _sample(language) for language in SPAN_CORRUPTION.sources},
)
