"""Declares the datasets that the paper does not use, and that later work on these languages reports."""

from functools import partial

from nguni_jax.catalogue import credits, origins, templates
from nguni_jax.catalogue.origins import DEV, ISO_639_3
from nguni_jax.catalogue.published import PaperTable, Row
from nguni_jax.catalogue.translation import translating
from nguni_jax.catalogue.understanding import in_languages
from nguni_jax.data.files.labelled import read_table
from nguni_jax.data.files.releases import read_parallel_text
from nguni_jax.data.task import Split, Task

_INTENTS = """
    alarm balance bill_balance book_flight book_hotel calendar_update cancel_reservation car_rental confirm_reservation
    cook_time exchange_rate food_last freeze_account ingredients_list interest_rate international_visa make_call
    meal_suggestion min_payment pay_bill pin_change play_music plug_type recipe restaurant_reservation
    restaurant_reviews restaurant_suggestion share_location shopping_list_update spending_history text time timezone
    transactions transfer translate travel_notification travel_suggestion update_playlist weather
"""

_UNDERSTANDING = [
    *in_languages(
        "sib200", "classification", credits.SIB_200, ["xh", "zu", "ss"],
        labels="science/technology travel politics sports health entertainment geography", prompt=templates.TOPIC,
        origin=origins.SIB_200, path="data/annotated/{xxx}_Latn/{split}.tsv", splits=DEV,
        read=partial(read_table, kind="classification", columns=["text", "category"]),
    ),
    *in_languages(
        "injongo_intent", "classification", credits.INJONGO, ["xh", "zu"],
        labels=_INTENTS, prompt=templates.INTENT,
        origin=origins.MASAKHANE_NLU, path="InjongoIntent/{xxx}/{split}.jsonl", splits=DEV,
        read=partial(read_table, kind="classification", columns=["text", "intent"]),
    ),
]  # fmt: skip


def _mafand(target: str, splits: list[str]) -> Task:
    def files(split: str) -> Split:
        stem = f"data/text_files/en-{ISO_639_3[target]}/{DEV[split]}"
        return Split(read_parallel_text, origins.LAFAND(f"{stem}.en"), origins.LAFAND(f"{stem}.{ISO_639_3[target]}"))

    return translating("mafand", "en", target, credits.MAFAND, {split: files(split) for split in splits})


def _ntrex(target: str) -> Task:
    files = (origins.NTREX(f"NTREX-128/newstest2019-{side}.txt") for side in ("src.eng", f"ref.{ISO_639_3[target]}"))
    return translating("ntrex", "en", target, credits.NTREX, {"test": Split(read_parallel_text, *files)})


_TRANSLATION = [_mafand("zu", list(DEV)), _mafand("xh", ["validation", "test"]), *map(_ntrex, ("zu", "xh", "ss"))]

TASKS = [*_UNDERSTANDING, *_TRANSLATION]
TABLES = [
    PaperTable(
        name="Table C",
        title="Understanding, beyond the paper",
        rows=[Row(x.credit.title, x.credit.title, x.name[-2:], x.name, x.name, "accuracy") for x in _UNDERSTANDING],
        decimals=1,
    ),
    PaperTable(
        name="Table D",
        title="Translation beyond the paper, after fine-tuning on MAFAND's English to isiZulu",
        rows=[
            Row(x.credit.title, x.credit.title, f"en→{target}", "mafand_en_zu", x.name, metric, "", target != "zu")
            for x in _TRANSLATION
            for target in [x.name[-2:]]
            for metric in ("chrf++", "chrf", "bleu")
        ],
    ),
]
