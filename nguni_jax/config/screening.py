"""Chooses the test sets that a corpus is searched for, and says which were and which were not."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pydantic

from nguni_jax import catalogue
from nguni_jax.config import registry
from nguni_jax.config.languages import language_code
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.overlap import TestSets
from nguni_jax.data.files.downloads import DownloadError
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.task import Task
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError, first_line


class Unchecked(pydantic.BaseModel):
    """What a search for test text could not cover."""

    test_sets: list[str] = []
    """The tasks in the corpus's languages whose test sets were not at hand."""
    languages: list[str] = []
    """The languages for which no test set was checked."""


@dataclasses.dataclass(frozen=True)
class Screening:
    """The test sets to search for. Each is looked for in all of a corpus, since web text mixes its languages."""

    test_sets: TestSets
    unchecked: Unchecked | None

    @classmethod
    def of(
        cls, corpora: Sequence[Corpus], own_tasks: Mapping[str, OwnTask], choice: bool | list[str] | None = True
    ) -> Self:
        """Takes the tasks that `choice` lists, or else the user's and those of the catalogue in the same languages.

        `choice` is the value of DROP_TEST_OVERLAP. Nothing is downloaded if it is False.
        """
        codes = {language: language_code(language) for corpus in corpora for language in corpus.sources}

        def languages_of(task: Task) -> set[str]:
            """Gives a task's languages, from its `language` or its name. A user's task with neither may be in any."""
            parts = set(map(language_code, [task.language] if task.language else task.name.split("_")[1:]))
            if (
                task.name in own_tasks
                and not task.language
                and parts.isdisjoint([*codes.values(), *catalogue.LANGUAGE_NAMES])
            ):
                return set(codes)
            return {language for language, code in codes.items() if code in parts}

        absent: list[Task] = []
        if choice and isinstance(choice, list):
            tasks = [task for task in registry.find_tasks(choice, own_tasks) if "test" in task.splits]
            if not tasks:
                raise UserError(f"DROP_TEST_OVERLAP names {', '.join(choice)}, and none of those has a test split.")
        else:
            tested = [task for task in registry.find_tasks(["*"], own_tasks) if "test" in task.splits]
            wanted = [task for task in tested if task.name in own_tasks or languages_of(task)]
            if choice not in (False, []) and any(corpus.fetches_test_sets for corpus in corpora):
                _download(wanted)
            absent = [task for task in wanted if not task.has("test")]
            # Text under a code that the catalogue does not know may still be in one of its languages.
            are_known = set(codes.values()) <= catalogue.LANGUAGE_NAMES.keys()
            tasks = [task for task in (wanted if are_known else tested) if task.has("test")]
        uncovered = sorted(set(codes).difference(*map(languages_of, tasks)))
        return cls(TestSets(tasks), Unchecked(test_sets=[task.name for task in absent], languages=uncovered))

    @classmethod
    def recorded(cls, names: Sequence[str], unchecked: Unchecked | None, own_tasks: Mapping[str, OwnTask]) -> Self:
        """Rebuilds the screening that a run began with, from the fields that `record` gave."""
        if gone := sorted(set(names).difference(own_tasks, (task.name for task in catalogue.TASKS))):
            raise UserError(
                f"This run keeps the test text of {', '.join(gone)} out of its corpus. To resume it, declare those "
                "tasks again, or give the run's config.gin as --gin_file."
            )
        return cls(TestSets(registry.find_tasks(names, own_tasks), by_document=unchecked is None), unchecked)

    def record(self) -> dict[str, Any]:
        """Gives the fields of a RunRecord that describe this screening."""
        return {"dropped_overlap_with": self.test_sets.names, "unchecked": self.unchecked}

    def show(self) -> None:
        for sentence in describe(self.test_sets.names, self.unchecked, "is kept out of the corpus"):
            console.say(sentence)


def describe(checked: Sequence[str], unchecked: Unchecked | None, treatment: str) -> list[str]:
    """Says in sentences which test sets were searched for and which were not. `treatment` is what befell their text."""
    sentences = []
    if checked:
        sentences.append(f"The text of these test sets {treatment}: {', '.join(checked)}.")
    if unchecked and unchecked.test_sets:
        sentences.append(
            f"These test sets were not at hand, so the corpus may hold their text: {', '.join(unchecked.test_sets)}."
        )
    if unchecked and unchecked.languages:
        sentences.append(f"No test set was checked for {', '.join(unchecked.languages)}.")
    return sentences


def _download(tasks: Sequence[Task]) -> None:
    """Fetches the test sets that need no person. It stops at a failure, since each may take a minute to time out."""
    try:
        for task in tasks:
            if task.split("test").can_be_fetched():
                task.fetch("test")
    except DownloadError as error:
        console.warn(f"{first_line(error)}. `t5x data fetch` gets the test sets, or says how to.")
