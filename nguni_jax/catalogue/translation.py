"""Declares the nine translation directions of the paper's Table 6."""

import itertools
import os
from collections.abc import Mapping
from functools import partial

from nguni_jax.catalogue import credits, templates
from nguni_jax.catalogue.origins import ISO_639_3
from nguni_jax.data.files.downloads import Download, InFolder
from nguni_jax.data.files.releases import read_mined_pairs, read_parallel_corpus, read_parallel_text
from nguni_jax.data.task import Credit, Split, Task

_IN_AUTSHUMATO = {"en": "English", "zu": "IsiZulu", "nr": "IsiNdebele", "ss": "Siswati"}
_AUTSHUMATO_CORPORA = {
    "zu": "en-zu.release.zip from https://hdl.handle.net/20.500.12185/399",
    "ss": "the Autshumato English-Siswati parallel corpus from https://repo.sadilar.org (we know of no direct link)",
    "nr": "the Autshumato English-isiNdebele parallel corpus from https://hdl.handle.net/20.500.12185/572",
}
_FLORES = Download(
    path="facebookresearch/flores/flores200_dataset.tar.gz",
    url=os.environ.get("NGUNI_FLORES_URL", "https://dl.fbaipublicfiles.com") + "/nllb/flores200_dataset.tar.gz",
    checksum="sha256:b8b0b76783024b85797e5cc75064eb83fc5288b41e9654dabc7be6ae944011f6",
)


def translating(dataset: str, source: str, target: str, credit: Credit, splits: Mapping[str, Split]) -> Task:
    """Declares one direction of a dataset."""
    return Task(
        name=f"{dataset}_{source}_{target}",
        kind="text_to_text",
        credit=credit,
        recipe="translation",
        prefix=f"Translate {templates.IN_ENGLISH[source]} to {templates.IN_ENGLISH[target]}: ",
        direction=(source, target),
        prompt=templates.translation(source, target),
        splits=splits,
    )


def _corpus_name(language: str, other: str) -> str:
    """Returns a pattern for the name of one side of a parallel corpus.

    The code ends the name, as in `train.zu`, or stands between full stops, as in `NAME.(eng-zul).zul.1.0.0.DATE.txt`.
    Where both codes stand so, the later one gives the file's language.
    """
    ours, theirs = (f"({code}|{ISO_639_3[code]}|{_IN_AUTSHUMATO[code]})" for code in (language, other))
    return rf"(.*[._-])?{ours}(\.txt)?|.*\.{ours}(\.(?!{theirs}\.)[^.]+)+\.txt"


def _autshumato(target: str) -> Task:
    def corpus(code: str, other: str) -> InFolder:
        return InFolder(
            folder=f"sadilar/autshumato-en-{target}",
            name=_corpus_name(code, other),
            archive=f"{_AUTSHUMATO_CORPORA[target]} (or two aligned files, train.en and train.{target})",
        )

    def evaluation(code: str, translator: int) -> InFolder:
        return InFolder(
            folder="sadilar/autshumato-evaluation-set",
            name=f"Autshumato.EvaluationSet.{_IN_AUTSHUMATO[code]}.Translator{translator}.txt",
            archive=f"Autshumato_MT_Evaluation_Set.zip by accepting the terms at {credits.AUTSHUMATO.url}",
        )

    splits = {
        "train": Split(read_parallel_corpus, corpus("en", target), corpus(target, "en")),
        "test": Split(read_parallel_text, evaluation("en", 1), *(evaluation(target, n) for n in (1, 2, 3, 4))),
    }
    return translating("autshumato", "en", target, credits.AUTSHUMATO, splits)


def _wmt22(source: str, target: str) -> Task:
    def flores(split: str) -> Split:
        names = (f"{ISO_639_3[code]}_Latn.{split}" for code in (source, target))
        return Split(
            read_parallel_text, *(InFolder(folder="facebookresearch/flores", name=x, archive=_FLORES) for x in names)
        )

    first, second = sorted(ISO_639_3[code] for code in (source, target))
    hub, name = os.environ.get("HF_ENDPOINT", "https://huggingface.co"), f"wmt22_african_{first}-{second}.gz"
    mined = Download(
        path=f"allenai/wmt22_african/{name}", url=f"{hub}/datasets/allenai/wmt22_african/resolve/main/{name}"
    )
    splits = {
        "train": Split(partial(read_mined_pairs, reverse=ISO_639_3[source] == second), mined),
        "validation": flores("dev"),
        "test": flores("devtest"),
    }
    return translating("wmt22", source, target, credits.WMT22, splits)


MIXTURES = {
    "autshumato": [_autshumato(target) for target in ("zu", "ss", "nr")],
    "wmt22": [_wmt22(source, target) for source, target in itertools.permutations(("xh", "zu", "ss"), 2)],
}
TASKS = [task for tasks in MIXTURES.values() for task in tasks]
