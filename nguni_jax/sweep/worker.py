"""Shows a sweep's plan, and works through whichever cells no other worker holds."""

import collections
import functools
import itertools
import os
import traceback
from collections.abc import Sequence

from nguni_jax.metrics.signed_score import has_java
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError, first_line
from nguni_jax.platform.storage import Busy, exclusively
from nguni_jax.sweep import entrants
from nguni_jax.sweep.cells import CellRunner
from nguni_jax.sweep.experiments import Experiment
from nguni_jax.sweep.planning import Cell
from nguni_jax.sweep.records import Failure


def show_missing(experiments: Sequence[Experiment]) -> None:
    missing = collections.defaultdict[str, list[str]](list)
    for name, splits in itertools.chain(*(experiment.missing.items() for experiment in experiments)):
        missing[name] += splits
    if missing:
        console.say("Not on this machine, and so left out. `t5x data fetch` gets them, or says how to:")
        for name, splits in missing.items():
            console.say(f"  {name} ({', '.join(x for x in ('train', 'validation', 'test') if x in splits)})")


def show_plan(cells: Sequence[Cell]) -> None:
    rows = []
    for _, grouped in itertools.groupby(cells, lambda cell: cell.folder.parent):
        first, *_ = seeds = list(grouped)
        runs = f"{len(seeds)} x {len(first.trials)}" if len(first.trials) > 1 else str(len(seeds))
        counts = runs, str(len(first.plan.tests)), str(sum(cell.is_tested() for cell in seeds))
        rows.append((first.entrant.name, str(first.experiment), *counts))
    console.show_table(("model", "trained on", "runs", "test sets", "finished"), rows, text_columns=2)
    for departure in dict.fromkeys(words for cell in cells for words in cell.plan.departures):
        console.say(f"Changed from the recipe: {departure}")
    if not has_java() and any(cell.experiment.kind == "text_to_text" for cell in cells):
        console.warn("METEOR, ROUGE-L and CIDEr need Java. A later run where there is one adds them, with no training.")


class Worker:
    def __init__(self, keep_weights: bool) -> None:
        self.failures: list[str] = []
        self._keep_weights = keep_weights

    def work_through(self, cells: Sequence[Cell]) -> list[Cell]:
        """Returns the cells that other workers hold."""
        held = []
        for _, grouped in itertools.groupby(cells, lambda cell: cell.entrant.name):
            models_cells = list(grouped)
            initial = functools.cache(functools.partial(entrants.load, models_cells[0].entrant))
            for cell in models_cells:
                try:
                    with exclusively(cell.folder / ".lock", ""):
                        if not cell.is_finished():
                            self._run(cell, CellRunner(cell, initial, self._keep_weights))
                except Busy:
                    held.append(cell)
        return held

    def _run(self, cell: Cell, runner: CellRunner) -> None:
        console.say(f"\n{cell}", style="bold")
        failure = cell.folder / "failure.json"
        failure.unlink(missing_ok=True)
        try:
            tests = runner.run().used.tests
        except Exception as error:  # Whatever it was, the other cells may be well.
            if os.environ.get("NGUNI_DEBUG"):
                traceback.print_exc()
            message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"
            self.failures.append(f"{cell}: {message}")
            console.warn(f"This cell failed. {message}")
            Failure(message=message).write(failure)
            return
        metric = cell.experiment.metric
        console.say(f"Test {metric}: {', '.join(f'{name} {x.scores[metric]:.2f}' for name, x in tests.items())}")
