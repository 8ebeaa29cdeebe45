"""Declares the NGLUEni paper's experiments: Tables 2 to 6 and Figures 1 and 2. published.csv holds its scores."""

from pathlib import Path

from nguni_jax.catalogue import generation, translation, understanding
from nguni_jax.catalogue.origins import LANGUAGES
from nguni_jax.catalogue.published import PaperFigure, PaperTable, Row, read_published

CITATION = "Meyer et al. (2024), NGLUEni: Benchmarking and adapting pretrained language models for Nguni languages"
PUBLISHED = read_published(Path(__file__).with_name("published.csv"))

SEEDS = 5
BATCH_AFTER_COLLAPSE = 128
_HEADLINES = "masakhanews_headline_xh"
GRIDS = {_HEADLINES: [{"LEARNING_RATE": rate, "BATCH_SIZE": size} for rate in (1e-2, 1e-3, 1e-4) for size in (2, 4, 8)]}

_UNDERSTANDING = {
    "masakhaner": ("NER", "f1_micro", "The paper's deviations, under 0.01, are given as printed."),
    "sadilar_ner": ("NER", "f1_weighted", ""),
    "masakhapos": ("POS", "accuracy", ""),
    "nlapost": ("POS", "accuracy", ""),
    "masakhanews_topic": (
        "Classification",
        "f1_weighted",
        "The paper's baselines come from scripts that train for 10 epochs.",
    ),
    "antc": ("Classification", "f1_weighted", "The paper's baselines come from scripts that report macro F1."),
    "nchlt_genre": ("Classification", "f1_weighted", ""),
    "nchlt_pc": ("Chunking", "f1_weighted", ""),
}
_SUPERVISED = [
    Row(group, task.credit.title, language, task.name, task.name, metric, note)
    for task in understanding.TASKS
    for dataset, language in [task.name.rsplit("_", 1)]
    for group, metric, note in [_UNDERSTANDING[dataset]]
]
_IN_EVERY_LANGUAGE = {row.dataset for row in _SUPERVISED if row.language == LANGUAGES[-1]}
_SPAN_F1 = "The paper says weighted F1 and gives no code. Its own span scores may be micro F1."
_DECODING = "The paper gives neither its beams nor its lengths."

TABLE_2 = PaperTable(name="Table 2", title="Understanding", rows=_SUPERVISED, notes=[_SPAN_F1], decimals=1)
TABLE_3 = PaperTable(
    name="Table 3",
    title="Zero-shot understanding, after fine-tuning on isiXhosa",
    rows=[
        row._replace(group="Zero-shot", training=row.task.removesuffix(row.language) + "xh", is_zero_shot=True)
        for row in _SUPERVISED
        if row.dataset in _IN_EVERY_LANGUAGE and row.language != "xh"
    ],
    notes=[_SPAN_F1],
    decimals=1,
)
TABLE_4 = PaperTable(
    name="Table 4",
    title="Generation",
    rows=[
        Row(group, task.credit.title, "xh", task.name, task.name, metric)
        for task, group in zip(generation.TASKS, ("Data-to-text", "Headlines"), strict=False)
        for metric in ("chrf++", "chrf", "bleu_lowercase", "nist", "meteor", "rouge_l", "cider")
    ],
    notes=[
        _DECODING,
        "The paper's metrics look like the E2E scorer's, so BLEU is lower-cased here.",
    ],
)
TABLE_5 = PaperTable(
    name="Table 5",
    title="Zero-shot headlines, after fine-tuning on isiXhosa MasakhaNEWS",
    rows=[
        Row("Zero-shot headlines", task.credit.title, task.name[-2:], _HEADLINES, task.name, metric, is_zero_shot=True)
        for task in generation.TASKS
        if "train" not in task.splits
        for metric in ("chrf", "bleu")
    ],
    notes=[_DECODING, "The paper does not say whether its BLEU is cased."],
)
TABLE_6 = PaperTable(
    name="Table 6",
    title="Translation",
    rows=[
        Row("Translation", task.credit.title, "→".join(task.name.split("_")[1:]), mixture, task.name, metric)
        for mixture, tasks in translation.MIXTURES.items()
        for task in tasks
        for metric in ("chrf", "bleu")
    ],
    notes=[_DECODING, "The paper does not name its Autshumato training files."],
)
TABLES = [TABLE_2, TABLE_3, TABLE_4, TABLE_5, TABLE_6]

FIGURES = [
    PaperFigure(
        name="Figure 1",
        title="Gain in understanding, averaged over languages",
        table=TABLE_2,
        by="group",
        pairs=[("Nguni-XLMR-large", "XLM-R-large"), ("Nguni-XLMR-large", "Afro-XLMR-large")],
    ),
    PaperFigure(
        name="Figure 2a",
        title="Gain in zero-shot understanding, averaged over tasks",
        table=TABLE_3,
        by="language",
        pairs=[("Afro-XLMR-large", "XLM-R-large"), ("Nguni-XLMR-large", "XLM-R-large")],
    ),
    PaperFigure(
        name="Figure 2b",
        title="Gain in zero-shot headline chrF (the paper plots chrF++, but publishes only chrF)",
        table=TABLE_5,
        by="language",
        pairs=[("Nguni-ByT5-large", "ByT5-large"), ("Afri-ByT5-base", "ByT5-base")],
    ),
]
