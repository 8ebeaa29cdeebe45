"""Marks what a setting decides, and which runs use it. One that would have no effect is refused, and never reported."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import pydantic

from nguni_jax.platform.errors import UserError

RunKind = Literal["span corruption", "masked LM", "causal LM", "tagging or classification", "text-to-text", "SeqIO"]


class Decides(enum.Enum):
    WEIGHTS = enum.auto()
    """Together these are the recipe. A run resumes only if they are unchanged."""
    LENGTH = enum.auto()
    """They decide the weights too, but a restart compares only the last step, and may make it later."""
    STEP = enum.auto()
    """Runs share a compiled step only if they agree in these, and in their network, objective and shapes."""


WEIGHTS, LENGTH, STEP = Decides


def fields_deciding(settings: type[pydantic.BaseModel], *what: Decides) -> list[str]:
    return [name for name, field in settings.model_fields.items() if any(x in field.metadata for x in what)]


@dataclasses.dataclass(frozen=True)
class Run:
    """The facts that decide whether a setting is used."""

    kind: RunKind
    macros: Mapping[str, Any]
    trains: bool = True

    @classmethod
    def of(cls, kind: RunKind, settings: pydantic.BaseModel, trains: bool = True) -> Self:
        return cls(kind, {name.upper(): value for name, value in settings}, trains)

    @property
    def adapts(self) -> bool:
        return self.kind in ("span corruption", "masked LM", "causal LM")

    @property
    def may_name_a_corpus(self) -> bool:
        """An evaluation may be given the gin of the adaptation that made its model, whatever it is scored on."""
        return self.adapts or not self.trains

    @property
    def factors(self) -> set[str]:
        """The factors of T5X's schedule, which are none for a run with our own."""
        return {name.strip() for name in (self.macros.get("SCHEDULE_FACTORS") or "").split("*")} - {""}


@dataclasses.dataclass(frozen=True)
class UsedOnly:
    """Marks a field of the settings as used only by some runs."""

    when: str
    """Completes the sentence "The setting is used only ..."."""
    applies: Callable[[Run], bool]
    idle_values: tuple[Any, ...] = ()
    """Values that ask for nothing, and that any run therefore accepts. The field's default is one more."""


SEQIO = UsedOnly(
    "for data that is read through SeqIO, as USE_SEQIO = True arranges for a text-to-text task",
    lambda run: run.kind == "SeqIO",
)
OUTSIDE_SEQIO = UsedOnly("outside SeqIO, whose mixtures have their own rates", lambda run: run.kind != "SeqIO")
LORA = UsedOnly("with LORA_RANK", lambda run: bool(run.macros.get("LORA_RANK")))
ADAPTATION = UsedOnly("in adaptation on a corpus, outside SeqIO", lambda run: run.may_name_a_corpus)
NOISE = UsedOnly("in span corruption and masked LM, outside SeqIO", lambda run: run.adapts and run.kind != "causal LM")
TRANSLATION = UsedOnly("in fine-tuning on a translation task", lambda run: run.kind == "text-to-text")
LABELS = UsedOnly("in tagging and classification", lambda run: run.kind == "tagging or classification")
FINE_TUNING = UsedOnly("in fine-tuning, outside SeqIO", lambda run: not run.adapts and run.kind != "SeqIO")
UNLABELLED_TEXT = UsedOnly(
    "in adaptation on a corpus", lambda run: run.may_name_a_corpus or run.kind == "SeqIO", (False,)
)
SPAN_CORRUPTION = UsedOnly("in span corruption, outside SeqIO", lambda run: run.kind == "span corruption")
OWN_CORPUS = UsedOnly(
    "for the files that CORPUS names", lambda run: run.may_name_a_corpus and bool(run.macros.get("CORPUS"))
)
T5X_ADAFACTOR = UsedOnly("with OPTIMIZER = 't5x_adafactor'", lambda run: run.macros["OPTIMIZER"] == "t5x_adafactor")
T5X_SCHEDULE = UsedOnly("with SCHEDULE_FACTORS", lambda run: bool(run.factors))
OWN_SCHEDULE = UsedOnly("with SCHEDULE_FACTORS = None", lambda run: not run.factors)
SCALED_SCHEDULE = UsedOnly(
    "if SCHEDULE_FACTORS is None or has 'constant'", lambda run: not run.factors or "constant" in run.factors, (1.0,)
)
# T5X's own run files bind these numbers of steps, which stay in place when a user's file makes the rate constant.
WARMING_SCHEDULE = UsedOnly(
    "if SCHEDULE_FACTORS is None or has a factor besides 'constant'",
    lambda run: run.factors != {"constant"},
    (1000, 10_000),
)
PROMPTING = UsedOnly("with SHOTS", lambda run: run.macros.get("SHOTS") is not None)
# A run passes these on in its config.gin, and a sweep gives the same ones to all its models.
WRITING = UsedOnly(
    "to generate text", lambda run: run.trains or run.kind in ("text-to-text", "SeqIO") or PROMPTING.applies(run)
)
DECODING = UsedOnly(
    "to generate text without SHOTS", lambda run: WRITING.applies(run) and not PROMPTING.applies(run), (1,)
)
PROMPTED_TASK = UsedOnly("on a labelled task, outside SeqIO", lambda run: not run.adapts and run.kind != "SeqIO")
FILE_OF_INPUTS = UsedOnly("with INFER_FILE, since a task has its own", lambda run: bool(run.macros.get("INFER_FILE")))


def marks(settings: type[pydantic.BaseModel]) -> dict[str, UsedOnly]:
    """Gives the mark of each field that has one, with the field's default first among its idle values."""
    found = {}
    for name, field in settings.model_fields.items():
        for mark in field.metadata:
            if isinstance(mark, UsedOnly):
                default = () if field.is_required() else (field.default,)
                found[name] = dataclasses.replace(mark, idle_values=(*default, *mark.idle_values))
    return found


def unused(settings: type[pydantic.BaseModel], run: Run) -> dict[str, UsedOnly]:
    """Gives the fields that the run does not use, with their marks."""
    return {name: mark for name, mark in marks(settings).items() if not mark.applies(run)}


def that_apply(settings: type[pydantic.BaseModel], run: Run) -> dict[str, Any]:
    """Gives the run's macros, less those that it does not use."""
    left_out = unused(settings, run)
    return {macro: value for macro, value in run.macros.items() if macro.lower() not in left_out}


def refuse_unused(settings: pydantic.BaseModel, run: Run, stored: Callable[[], Mapping[str, Any]] = dict) -> None:
    """Refuses a setting of the user's that the run would not use, unless it resumes with it among its `stored` ones."""
    for name, mark in unused(type(settings), run).items():
        macro = name.upper()
        value = run.macros[macro]
        asks_for_it = name in settings.model_fields_set and value not in mark.idle_values
        if asks_for_it and (macro, value) not in stored().items():
            raise UserError(f"{macro} = {value!r} would have no effect here. It is used only {mark.when}.")
