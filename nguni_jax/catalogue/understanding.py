"""Declares the eight understanding datasets of the paper's Table 1."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from nguni_jax.catalogue import credits, origins, templates
from nguni_jax.catalogue.origins import DEV, ISO_639_3, LANGUAGES, VALID
from nguni_jax.data.files.downloads import GitHub
from nguni_jax.data.files.labelled import read_table
from nguni_jax.data.files.releases import read_nlapost, read_word_tag_lines
from nguni_jax.data.task import Credit, Example, Kind, Split, Task


def in_languages(
    name: str,
    kind: Kind,
    credit: Credit,
    languages: Iterable[str],
    *,
    labels: str,
    prompt: str,
    origin: GitHub,
    path: str,
    splits: Mapping[str, str],
    read: Callable[..., Iterable[Example]] = read_word_tag_lines,
) -> list[Task]:
    """Declares a task for each language. In `path`, {xx}, {XX} and {xxx} are forms of the language's code."""
    return [
        Task(
            name=f"{name}_{code}",
            kind=kind,
            credit=credit,
            prompt=prompt,
            declared_labels=tuple(labels.split()),
            splits={
                ours: Split(read, origin(path.format(split=theirs, xx=code, XX=code.upper(), xxx=ISO_639_3[code])))
                for ours, theirs in splits.items()
            },
        )
        for code in languages
    ]


def _spans(types: str) -> str:
    return "O " + " ".join(f"B-{name} I-{name}" for name in types.split())


TASKS = [
    *in_languages(
        "masakhaner", "tagging", credits.MASAKHANER, ["xh", "zu"],
        labels=_spans("PER ORG LOC DATE"), prompt=templates.ENTITIES,
        origin=origins.MASAKHANE_NER, path="MasakhaNER2.0/data/{xxx}/{split}.txt", splits=DEV,
    ),
    *in_languages(
        "sadilar_ner", "tagging", credits.SADILAR_NER, LANGUAGES,
        labels=_spans("PERS ORG LOC MISC"), prompt=templates.ENTITIES,
        origin=origins.NGLUENI, path="standardised-data/nlu/sadilar-ner/{split}.{xx}", splits=VALID,
    ),
    *in_languages(
        "masakhapos", "tagging", credits.MASAKHAPOS, ["xh", "zu"],
        labels="ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X",
        prompt=templates.PARTS_OF_SPEECH,
        origin=origins.MASAKHANE_POS, path="data/{xxx}/{split}.txt", splits=DEV,
    ),
    *in_languages(
        "nlapost", "tagging", credits.NLAPOST, LANGUAGES,
        labels="ABBR ADJ ADV CDEM CONJ COP FOR IDEO INT N NUM POSS PRO PUNC REL V",
        prompt=templates.PARTS_OF_SPEECH,
        origin=origins.MORPH_PARSE,
        path="data/{split}/SADII.{XX}.Morph_Lemma_POS.1.0.0.{split}.CTexT.TG.2021-09-30.txt",
        splits={"train": "TRAIN", "test": "TEST"},
        read=read_nlapost,
    ),
    *in_languages(
        "masakhanews_topic", "classification", credits.MASAKHANEWS, ["xh"],
        labels="business entertainment health politics sports", prompt=templates.TOPIC,
        origin=origins.MASAKHANE_NEWS, path="data/{xxx}/{split}.tsv", splits=DEV,
        read=partial(read_table, kind="classification", columns=["headline", "text", "category"]),
    ),
    *in_languages(
        "antc", "classification", credits.ANTC, ["zu"],
        labels="Ezemidlalo Ezokungcebeleka Imibono Ezezimoto Intandokazi", prompt=templates.TOPIC,
        origin=origins.AFRO_MAFT, path="dataset/ANTC/{xxx}/{split}.tsv", splits=DEV,
        read=partial(read_table, kind="classification", columns=["text", "label"]),
    ),
    *in_languages(
        "nchlt_genre", "classification", credits.NCHLT_GENRE, LANGUAGES,
        labels="NF-OBJ NF-SUB NF-NEU", prompt=templates.GENRE,
        origin=origins.NGLUENI, path="standardised-data/nlu/nchlt-genre/{split}.{xx}.tsv", splits=VALID,
        read=partial(read_table, kind="classification", columns=[2, 1]),
    ),
    *in_languages(
        "nchlt_pc", "tagging", credits.NCHLT_PC, LANGUAGES,
        labels=_spans("NOUN VERB ADV ADJ PREP"), prompt=templates.CHUNKS,
        origin=origins.NGLUENI, path="standardised-data/nlu/nchlt-pc/{split}.{xx}", splits=VALID,
    ),
]  # fmt: skip
