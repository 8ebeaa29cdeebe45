"""Defines what a sweep stores.

    sweep.json                      the models
    models/MODEL/TRAINING/plan.json the latest plan, which names one RECIPE
    .../RECIPE/plan.json            what made the cells of that folder
    .../RECIPE/seed-N/result.json   a finished cell
    .../seed-N/TASK.jsonl           the predictions that count
    .../seed-N/ATTEMPT/             those of each run that was tried, beside its run folder

RECIPE is a digest of the model, the training data, the settings and the trainer's revision. A change therefore
starts a new folder, and results that do not belong together are never averaged.
"""

import json
import re
from pathlib import Path
from typing import Any, Self

import pydantic

from nguni_jax.config.settings import AttentionDropout
from nguni_jax.data.task import Credit, Kind, Unit
from nguni_jax.platform.errors import UserError, first_line, require_format
from nguni_jax.platform.storage import fingerprint, replace_text, sha256

FORMAT_VERSION = 2

JOINT = "joint-"
"""Begins the name of a training set that joins a dataset's languages. No task's name has a hyphen."""

PROMPTED = "prompted-"
"""Comes before a task's name where a model is prompted on it, in place of being trained."""

Scores = dict[str, float | None]


class Damaged(UserError):
    """A stored file cannot be read."""


class Stored(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            stored = json.loads(path.read_bytes())
            require_format(stored["format_version"], FORMAT_VERSION, path)
            return cls.model_validate(stored)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{path} is damaged or is another program's: {first_line(error)}.") from error

    @classmethod
    def read_if_intact(cls, path: Path) -> Self | None:
        """Takes a damaged file for a missing one, where the sweep can make it again."""
        try:
            return cls.read(path)
        except Damaged:
            return None

    def write(self, path: Path) -> None:
        replace_text(path, self.model_copy(update={"format_version": FORMAT_VERSION}).model_dump_json(indent=2) + "\n")


class Entrant(pydantic.BaseModel):
    name: str
    source: str
    """A hub id or a whole path, which a report never shows."""
    kinds: list[Kind] = []
    """The kinds of task that it can be trained on. Format 1 does not say."""
    weights: str
    identity: str
    """A digest of the weights, the configuration and the tokenizer, as they were when the model first entered."""
    config: dict[str, Any] | None = None
    """The model's configuration. Like `vocabulary`, it is None in format 1."""
    vocabulary: str | None = None
    is_fine_tuned: bool = False
    """Whether it had seen labelled data before the sweep."""
    only_translates: bool = False
    run: str | None = None
    """The run's name, for one of several checkpoints that entered together. `step` then says which it is."""
    step: int | None = None

    @property
    def is_ngrams(self) -> bool:
        """Whether it is the baseline of character n-grams, which has no weights to start from."""
        return self.weights.startswith("ngrams-")

    @property
    def can_be_prompted(self) -> bool:
        return (self.config or {}).get("head") == "causal_lm"

    def folder(self, sweep: Path) -> Path:
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", self.name).strip("-.")[:60].lower()
        return sweep / "models" / (plain if plain == self.name else f"{plain}-{fingerprint(self.name)[:6]}".lstrip("-"))


class Sweep(Stored):
    models: list[Entrant] = []
    attention_dropout: AttentionDropout = "independent"
    """What its cells use where ATTENTION_DROPOUT is not set. A sweep stored without this field knew only one kind."""


class TestSet(pydantic.BaseModel):
    digest: str
    unit: Unit
    credit: Credit
    majority: Scores = {}
    """The scores of always giving the training set's commonest label."""
    labels: list[str] = []
    is_translation: bool = False
    language: str = ""
    metric: str | None = None
    """The main metric, as one of the user's tasks declares it. The same goes for `language`."""
    leaked: list[int] | None = None
    """The numbers, from 0, of the examples whose input the model was trained on. None if that is not known."""
    unseen_words: list[str] | None = None
    """For tagging, the test set's words that the training data lacks, if that is known."""


class Plan(Stored):
    """What one model is to do on one training set."""

    training: str
    variant: str = ""
    """What sets its runs apart from others on that training set, such as `5-shot` or `100 examples`."""
    identity: str
    training_digest: str
    settings: dict[str, Any]
    """The settings that decide a score, where they are not the reference values of `recipes`."""
    trainer: int = 1
    """The revision of the code that trains and predicts."""
    recipe: str
    seeds: list[int]
    tests: dict[str, TestSet]
    departures: list[str]
    """The ways in which it departs from the paper's recipe, in words."""

    @property
    def is_joint(self) -> bool:
        return self.training.startswith(JOINT)

    def cell(self, training_folder: Path, seed: int) -> Path:
        return training_folder / self.recipe / f"seed-{seed}"


class TestResult(pydantic.BaseModel):
    digest: str
    examples: int
    circumstances: dict[str, Any]
    scorer: str = ""
    """A digest of all that turned the predictions into scores. It is empty in format 1."""
    scores: Scores = {}
    unseen_examples: int | None = None
    unseen_scores: Scores | None = None
    signatures: dict[str, str] = {}
    first_reference_scores: Scores = {}
    """The scores against the first reference alone, for a translation test set that has several."""

    @property
    def lacks_scores(self) -> bool:
        return None in self.scores.values()

    def is_saved_in(self, path: Path) -> bool:
        return path.is_file() and sha256(path) == self.circumstances["predictions_sha256"]


class Attempt(Stored):
    """One run of a cell. A cell has several after a collapse, or for a search."""

    name: str
    macros: dict[str, Any]
    """The macros in which it differs from the cell's recipe."""
    software: str = ""
    collapsed: bool = False
    """Whether its weights give one answer to the validation set, or without one to the training set."""
    diverged: bool = False
    validation: float | None = None
    """The validation score, by the training set's main metric."""
    tests: dict[str, TestResult] = {}

    def predictions(self, cell: Path, task: str) -> Path:
        return cell / self.name / f"{task}.jsonl"

    def covers(self, cell: Path, tests: dict[str, TestSet]) -> bool:
        """Tells whether its predictions for these very test sets are in the cell's folder, as they were written."""
        return all(
            (found := self.tests.get(name))
            and found.digest == test.digest
            and found.is_saved_in(self.predictions(cell, name))
            for name, test in tests.items()
        )

    def has_collapsed_on(self, task: str) -> bool:
        return self.collapsed or (task in self.tests and self.tests[task].circumstances.get("collapsed", False))


class CellResult(Stored):
    attempts: list[Attempt]
    chosen: int
    keeps_weights: bool = False

    @property
    def used(self) -> Attempt:
        return self.attempts[self.chosen]

    @property
    def tested(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.tests or attempt is self.used]

    @classmethod
    def finished_in(cls, cell: Path, plan: Plan) -> Self | None:
        """Reads a cell's result, unless it or any of its predictions are missing, damaged or for other test sets."""
        result = cls.read_if_intact(cell / "result.json")
        return result if result and all(attempt.covers(cell, plan.tests) for attempt in result.tested) else None


class Failure(Stored):
    message: str
