"""Finds which of the paper's fine-tuning runs, and of the user's own, a sweep can do with the data at hand."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence

from nguni_jax import catalogue
from nguni_jax.config import registry
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.task import Kind, Task, digest
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint
from nguni_jax.sweep.records import JOINT, PROMPTED, Entrant


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """One training set, and every test set that its models are scored on."""

    name: str
    kind: Kind
    trained_on: list[Task]
    tested_on: list[Task]
    missing: dict[str, list[str]]
    """The splits that are not on this machine, by task."""
    is_whole: bool
    """Whether all its training sets are at hand. A mixture may lack some."""
    metric: str
    shots: int | None = None
    """If set, the models are prompted with this many of the training examples, and are not trained."""
    size: int | None = None
    """The most training examples, where a sweep tries several numbers of them."""
    has_all: bool = False
    """Whether that number is the whole of the training set."""

    @property
    def variant(self) -> str:
        if self.size:
            return f"{'all' if self.has_all else self.size} examples"
        return "" if self.shots is None else f"{self.shots}-shot"

    @property
    def folder_name(self) -> str:
        return "-".join([self.name, *self.variant.split()])

    def __str__(self) -> str:
        return f"{self.name.removeprefix(PROMPTED)} ({self.variant})" if self.variant else self.name

    @property
    def can_run(self) -> bool:
        return bool(self.tested_on and (self.trained_on or self.shots == 0))

    def suits(self, entrant: Entrant) -> bool:
        if self.shots is not None:
            return entrant.can_be_prompted
        return self.kind in entrant.kinds and not (entrant.only_translates and not self.trained_on[0].direction)

    @property
    def mixture_or_task_name(self) -> str:
        return (
            self.name
            if self.is_whole and not self.name.startswith(JOINT)
            else ",".join(task.name for task in self.trained_on)
        )

    @functools.cached_property
    def training_digest(self) -> str:
        return fingerprint(
            [
                (task.prefix, task.declared_labels, [digest(task.examples(split)) for split in _training_splits(task)])
                for task in self.trained_on
            ]
        )


def _training_splits(task: Task) -> list[str]:
    return ["train", "validation"] if "validation" in task.splits else ["train"]


def _experiment(name: str, tests: Sequence[str], metric: str | None, own: Mapping[str, OwnTask]) -> Experiment:
    members, tested = registry.find_tasks([name], own), registry.find_tasks(tests, own)
    missing: dict[str, list[str]] = {}

    def at_hand(task: Task, splits: Sequence[str]) -> bool:
        if absent := [split for split in splits if not task.has(split)]:
            missing.setdefault(task.name, []).extend(absent)
        return not absent

    trained_on = [task for task in members if at_hand(task, _training_splits(task))]
    return Experiment(
        name=name,
        kind=members[0].kind,
        trained_on=trained_on,
        # A direction that was never trained is not the paper's experiment.
        tested_on=[task for task in tested if at_hand(task, ["test"]) and (task in trained_on or task not in members)],
        missing=missing,
        is_whole=trained_on == members,
        metric=metric or members[0].main_metric,
    )


def _joint_experiments(separate: Sequence[Experiment], wanted: Collection[str]) -> Iterator[Experiment]:
    """Joins the languages of each dataset that is tagged or classified, as far as they were asked for."""
    datasets = collections.defaultdict(list)
    for experiment in separate:
        if experiment.kind != "text_to_text" and experiment.can_run and experiment.name in wanted:
            datasets[dataset_of(experiment.name, experiment.trained_on[0].language)].append(experiment)
    for dataset, members in datasets.items():
        if dataset and len(members) > 1:
            tasks = [member.trained_on[0] for member in members]
            if len({(task.kind, task.unit, task.metric) for task in tasks}) > 1:
                names = ", ".join(task.name for task in tasks)
                raise UserError(f"--joint cannot join {names}, which are not scored alike. Name them apart.")
            tested = [task for task in tasks if task.has("test")]
            yield dataclasses.replace(members[0], name=JOINT + dataset, trained_on=tasks, tested_on=tested, missing={})


def find_prompted(patterns: Sequence[str], own: Mapping[str, OwnTask], shots: int) -> list[Experiment]:
    """Gives an experiment for each task matched, whose examples come from its own train split."""
    experiments = []
    for task in registry.find_tasks(patterns, own):
        needed = list(task.splits) if shots else ["test"]  # Shots are chosen from outside the other splits.
        if "test" not in task.splits or (shots and "train" not in task.splits):
            console.say(
                f"{task.name} is left out, since it has no {'train' if 'test' in task.splits else 'test'} split."
            )
            continue
        absent = [split for split in needed if not task.has(split)]
        experiments.append(
            Experiment(
                name=PROMPTED + task.name,
                kind=task.kind,
                trained_on=[task] if shots and not absent else [],
                tested_on=[] if absent else [task],
                missing={task.name: absent} if absent else {},
                is_whole=True,
                metric=registry.main_metric(task),
                shots=shots,
            )
        )
    return experiments


def dataset_of(task: str, language: str) -> str:
    """Gives a task's name without its language, or nothing for one of the user's whose name does not end in it."""
    dataset, _, ending = task.rpartition("_")
    return dataset if task in catalogue.TRAININGS or ending.lower() == language.lower() else ""


def find_experiments(
    patterns: Sequence[str], own: Mapping[str, OwnTask], kinds: Collection[Kind], *, joint: bool = False
) -> list[Experiment]:
    """Finds those that train on a task matched, or that are the only way to a score on it. Each has all its tests."""
    wanted = {task.name for task in registry.find_tasks(patterns, own)}
    rows = [row for table in catalogue.TABLES for row in table.ranked_rows]
    usual_row = {row.task: row for row in reversed(rows)}
    names = dict.fromkeys(row.training for row in rows if row.task in wanted and usual_row[row.task] is row)
    experiments = [
        _experiment(name, [row.task for row in ours], ours[0].metric, own)
        for name in names
        for ours in [[row for row in rows if row.training == name]]
    ]
    for name in filter(wanted.__contains__, own):
        if own[name].train and own[name].test:
            experiments.append(_experiment(name, [name], None, own))
        else:
            console.say(f"{name} is left out, since a sweep needs both its train and its test split.")
    if not (suited := [experiment for experiment in experiments if experiment.kind in kinds]):
        raise UserError(f"None of those tasks suits these models, which are for {' and '.join(sorted(kinds))}.")
    joined = list(_joint_experiments(suited, wanted)) if joint else []
    if joint and not joined:
        raise UserError(
            "--joint needs a tagging or classification dataset in two or more languages, as in --tasks 'nlapost_*'. "
            "Name your own tasks DATASET_LANGUAGE, and give each a Task.language."
        )
    return suited + joined
