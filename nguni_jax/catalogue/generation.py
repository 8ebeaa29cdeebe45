"""Declares the three generation datasets of the paper's Table 1."""

from functools import partial

from nguni_jax.catalogue import credits, origins, templates
from nguni_jax.catalogue.origins import DEV, LANGUAGES, VALID
from nguni_jax.data.files.labelled import read_table
from nguni_jax.data.files.releases import read_t2x
from nguni_jax.data.task import Split, Task

_read_news = partial(read_table, kind="text_to_text", columns=["text", "headline"])
_read_vukuzenzele = partial(read_table, kind="text_to_text", columns=["source", "target"])
_VUKUZENZELE = "standardised-data/nlg/vukuzenzele-headline-generation"

TASKS = [
    Task(
        name="t2x_xh",
        kind="text_to_text",
        credit=credits.T2X,
        prompt=templates.TRIPLE,
        splits={ours: Split(read_t2x, origins.T2X(f"{x}.data"), origins.T2X(f"{x}.text")) for ours, x in VALID.items()},
    ),
    Task(
        name="masakhanews_headline_xh",
        kind="text_to_text",
        credit=credits.MASAKHANEWS,
        prompt=templates.headline("xh"),
        splits={ours: Split(_read_news, origins.MASAKHANE_NEWS(f"data/xho/{x}.tsv")) for ours, x in DEV.items()},
    ),
    # Too small to train on, so it only tests the MasakhaNEWS model.
    *(
        Task(
            name=f"vukuzenzele_headline_{code}",
            kind="text_to_text",
            credit=credits.VUKUZENZELE,
            prompt=templates.headline(code),
            splits={
                "test": Split(
                    _read_vukuzenzele, *(origins.NGLUENI(f"{_VUKUZENZELE}/{code}/{x}.csv") for x in VALID.values())
                )
            },
        )
        for code in LANGUAGES
    ),
]
