"""Records how our runs made a model, in its checkpoints and exports."""

from collections.abc import Sequence
from typing import Any, Self

import pydantic

from nguni_jax.config.screening import Unchecked
from nguni_jax.config.usage import RunKind
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.task import Task

SEQIO_TITLE = "SeqIO: "
"""How the title of a TaskRecord begins if the run read its data through SeqIO."""


class TextRecord(pydantic.BaseModel):
    """One language's part in a run."""

    title: str
    licence: str
    digest: str
    tokens: int
    tokens_trained: int
    validation_loss: float | None = None


class TaskRecord(pydantic.BaseModel):
    """The labelled data of a run."""

    name: str
    title: str
    licence: str
    citation: str
    labels: list[str]
    digest: str
    examples: int
    validation: dict[str, float]
    collapsed: bool = False
    prefixes: list[str] = []
    """What the inputs of a text-to-text model began with."""
    separator: str | None = None
    """What stood between a decoder's input and its target."""
    directions: list[tuple[str, str]] = []
    """The tokens of the languages that it translated from and into, if the model has such tokens."""
    positions: list[tuple[int, int, int]] = []
    """How far the run has read into each of its SeqIO Tasks."""

    @classmethod
    def of(cls, name: str, tasks: Sequence[Task], labels: Sequence[str] = (), **fields: Any) -> Self:
        credit: dict[str, Any] = {
            field: "; ".join(dict.fromkeys(getattr(task.credit, field) for task in tasks))
            for field in ("title", "licence", "citation")
        }
        prefixes = list(dict.fromkeys(task.prefix for task in tasks if task.kind == "text_to_text"))
        return cls.model_validate({"name": name, "labels": labels, "prefixes": prefixes, **credit, **fields})


class EarlyStopping(pydantic.BaseModel):
    """The best validation so far. The checkpoint of that step is the run's result."""

    best_step: int
    best_loss: float
    best_score: tuple[str, float] | None = None
    """The metric that chose it and its value, unless the loss did."""
    patience_left: int | None
    """None if the run goes on to its last step regardless."""

    def __str__(self) -> str:
        if self.best_score is None:
            return f"lowest validation loss was {self.best_loss:.3f}"
        return f"best validation {self.best_score[0]} was {self.best_score[1]:.2f}"


class RunRecord(pydantic.BaseModel):
    """How a run made a model: what a restart checks, and what the model card reports."""

    base_model: str | None
    """A hub id or a folder's name. None for random weights."""
    base_revision: str | None = None
    recipe: dict[str, Any]
    dtypes: list[str]
    """More than one if the run moved to another kind of device."""
    noise: NoiseScheme | None = None
    masking: str | None = None
    task: TaskRecord | None = None
    texts: dict[str, TextRecord] = {}
    dropped_overlap_with: list[str] = []
    """The tasks whose test text was kept out of the corpus."""
    unchecked: Unchecked | None = None
    """What that left out. A run that has `dropped_overlap_with` and lacks this dropped whole documents."""
    first_step: int
    step: int
    last_step: int
    extensions: list[tuple[int, int]] = []
    """For each time the run was made longer: the step it had reached, and its last step until then."""
    validation_step: int | None = None
    early_stopping: EarlyStopping | None = None
    software: str

    @property
    def kind(self) -> RunKind:
        if not self.task:
            return "span corruption" if self.noise else "masked LM" if self.masking else "causal LM"
        if self.task.title.startswith(SEQIO_TITLE):
            return "SeqIO"
        return "tagging or classification" if self.task.labels else "text-to-text"

    def without_paths(self) -> Self:
        """Gives the record as it may be published."""
        recipe = {name: value for name, value in self.recipe.items() if name != "INITIAL_CHECKPOINT_PATH"}
        return self.model_copy(update={"recipe": recipe})

    @property
    def stopped_early(self) -> bool:
        return self.early_stopping is not None and self.early_stopping.patience_left == 0

    @property
    def is_finished(self) -> bool:
        return self.step == self.last_step or self.stopped_early
