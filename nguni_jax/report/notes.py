"""Says what a reader must know before comparing a table's scores with each other, or with the paper's."""

import collections
from collections.abc import Iterator, Sequence

from nguni_jax.catalogue import paper
from nguni_jax.catalogue.published import Row
from nguni_jax.report.results import Results
from nguni_jax.sweep import recipes

PUBLISHED = f"Those marked (paper) are from {paper.CITATION}, and were not run here."
JOINT_RUNS = (
    "A column marked (joint) is one model for several languages. Where a dataset is partly parallel, it may have been "
    "trained on translations of test examples, which are not counted as leaked. It is tested against the "
    "baseline's joint column."
)
PROMPTED_RUNS = (
    "These models were prompted, and not trained on the task, so their scores stand apart from fine-tuned ones. "
    "A seed draws the examples in the prompt. An answer that cannot be read counts as wrong."
)


def _missing_and_collapsed_runs(results: Results, rows: Sequence[Row], models: Sequence[str]) -> Iterator[str]:
    places = collections.defaultdict(list)
    for (model, name), training in results.trainings_for(rows, models).items():
        planned, failed = len(training.plan.seeds), len(training.failures)
        tasks = [row.task for row in rows if row.training == name]
        counts = {
            "failed": failed,
            "are unfinished": planned - failed - len(training.runs),
            "collapsed to one class": sum(any(map(run.cell.used.has_collapsed_on, tasks)) for run in training.runs),
            "were repeated after a collapse": sum(
                x.cell.attempts[0].collapsed > x.cell.used.collapsed for x in training.runs
            ),
            "another release's trainer made": len(training.runs)
            if training.plan.trainer != recipes.TRAINER_REVISION
            else 0,
        }
        for state in filter(counts.get, counts):
            places[model, state].append(f"{counts[state]} of {planned} on {name}")
        if training.set_aside:
            state = "are kept but left out, since other settings, data, weights or another trainer made them"
            places[model, state].append(f"{training.set_aside} on {name}")
    for (model, state), counted in places.items():
        yield f"Runs of {model} that {state}: {', '.join(counted)}."


def _changed_recipes(results: Results, rows: Sequence[Row], models: Sequence[str]) -> Iterator[str]:
    trainings, by_change = results.trainings_for(rows, models), collections.defaultdict(list)
    for key, training in trainings.items():
        if training.plan.departures:
            by_change["; ".join(training.plan.departures)].append(key)
    for change, keys in by_change.items():
        names = list(dict.fromkeys(name for _, name in keys))
        if len(keys) == len(trainings):
            yield f"The recipe was changed: {change}."
        elif len(keys) == sum(name in names for _, name in trainings):
            yield f"The recipe was changed for {', '.join(names)}: {change}."
        else:
            yield f"The recipe was changed for {', '.join(f'{model} on {name}' for model, name in keys)}: {change}."


def _unlike_conditions(results: Results, rows: Sequence[Row], models: Sequence[str]) -> Iterator[str]:
    for row in rows:
        plans = [x.plan for x in results.trainings_for([row], models).values() if not x.plan.is_joint]
        if len({plan.training_digest for plan in plans}) > 1:
            yield f"The models were trained on different versions of {row.training}, and cannot be compared there."
        if len({test.digest for test in results.tests_for([row], models)}) > 1:
            yield f"The models were scored on different versions of {row.task}, and cannot be compared there."
    dtypes = {test.circumstances.get("dtype", "") for test in results.tests_for(rows, models)} - {""}
    if len(dtypes) > 1:
        yield f"The runs differ in precision: {' and '.join(sorted(dtypes))}."
    chats = [
        model
        for model in models
        if any(test.circumstances.get("chat_template") for test in results.tests_for(rows, [model]))
    ]
    if chats:
        yield f"These were prompted through their chat templates: {', '.join(chats)}."


def caveats(results: Results, rows: Sequence[Row], models: Sequence[str]) -> list[str]:
    """Says what makes these runs less than the paper's experiment."""
    kinds = _missing_and_collapsed_runs, _changed_recipes, _unlike_conditions
    return list(dict.fromkeys(note for kind in kinds for note in kind(results, rows, models)))


def untested_gaps(results: Results, rows: Sequence[Row], models: Sequence[str]) -> Iterator[str]:
    tasks = collections.defaultdict[tuple[str, str, str], dict[str, None]](dict)
    for model in models:
        for row in rows:
            if reason := results.why_untested(model, row):
                tasks[model, results.baseline_of(model, row), reason][row.task] = None
    for (model, baseline, reason), names in tasks.items():
        where = "" if len(names) == len({row.task for row in rows}) else f" on {', '.join(names)}"
        yield f"{model} is not tested against {baseline}{where}, since {reason}."


def limits_reached(results: Results, rows: Sequence[Row], models: Sequence[str]) -> Iterator[str]:
    tests = results.tests_for(rows, models)
    for key, what in (
        ("share_cut", "inputs were cut"),
        ("share_capped", "outputs reached the length limit"),
        ("share_unknown", "tokens were unknown to the tokenizer"),
    ):
        shares = sorted({round(100 * test.circumstances.get(key, 0)) for test in tests})
        if shares and shares[-1]:
            yield f"{' to '.join(map(str, dict.fromkeys([shares[0], shares[-1]])))}% of a test set's {what}."
    if any(test.lacks_scores for test in tests):
        yield "METEOR, ROUGE-L and CIDEr need Java. A report made where there is one has them."


def on_datasets(results: Results, rows: Sequence[Row]) -> list[str]:
    words = {row.dataset: f"{test.credit.note} {row.note}".strip() for row in rows if (test := results.test_set(row))}
    return [f"{dataset}: {note}" for dataset, note in words.items() if note]
