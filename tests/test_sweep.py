"""`t5x nglueni`: what it runs, what it keeps, and what it survives."""

import dataclasses
import itertools
import json
import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import safetensors.numpy

from nguni_jax import api, catalogue
from nguni_jax.catalogue import paper
from nguni_jax.catalogue.published import Row
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.gin_files import load_settings
from nguni_jax.config.settings import Settings
from nguni_jax.config.usage import WEIGHTS
from nguni_jax.inference.label_model import LabelModel
from nguni_jax.methods.label_validation import LabelValidator
from nguni_jax.metrics import labels
from nguni_jax.platform.storage import fingerprint
from nguni_jax.sweep import cells, entrants, experiments, recipes, saved_predictions
from tests import support, sweep_support, t5_support, xlmr_support
from tests.sweep_support import rows

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("one_shape", "without_java")]

NER = (
    "nglueni base --out out --gin_file=tasks.gin --tasks ner --gin.BATCH_SIZE=8 --gin.EPOCHS=8 --gin.LEARNING_RATE=1e-2"
)


@pytest.fixture
def trained_runs(t5x, random_xlmr, monkeypatch):
    """Sets up a model and its tasks, and gives the seed and batch size of each run as it begins."""
    xlmr_support.write_tasks()
    shutil.copytree(random_xlmr, "base")
    runs, train = [], cells.train
    monkeypatch.setattr(cells, "train", lambda x, *rest: runs.append((x.random_seed, x.batch_size)) or train(x, *rest))
    return runs


def test_only_what_is_new_or_changed_is_run(trained_runs, t5x, monkeypatch):
    loads, load = [], entrants.load
    monkeypatch.setattr(entrants, "load", lambda x: loads.append(x) or load(x))

    def seeds_run(*flags):
        trained_runs.clear()
        t5x(NER, "--seeds=1", *flags)
        return [seed for seed, _ in trained_runs]

    def count():
        t5x("report out")
        return rows("out/report/results.csv")[0]["n"]

    assert t5x(NER, "--seeds=2").count("Compiling") <= len(loads) == 1
    assert not list(Path("out").rglob("checkpoint_*"))
    assert seeds_run("--gin.LOG_PERIOD=3") == []
    assert count() == "2"
    assert seeds_run("--seeds=3", "--keep_weights") == [2]
    before = support.snapshot("out")
    assert "EPOCHS was 8.0" in t5x(NER, "--gin.EPOCHS=7", "--dry_run")
    assert support.snapshot("out") == before
    assert (seeds_run("--gin.EPOCHS=7"), count()) == ([0], "1")
    assert (seeds_run(), count()) == ([], "3")

    # The last seed is what the commands give on their own, though its weights and programs were shared.
    (kept,) = Path("out").rglob("checkpoint_*")
    t5x(f"train --gin_file={kept.parent}/config.gin --gin.MODEL_DIR=alone")
    support.assert_same_weights("alone", kept)

    Path("other.conll").write_text(Path("test.conll").read_text().partition("\n\n")[2])
    assert seeds_run("--seeds=3", "--gin.ner/Task.test=other.conll") == [0, 1]
    assert kept.exists()
    assert set(seeds_run("--gin.ner/Task.train=other.conll")) == {0}
    t5x(NER.replace("base", "twin=base"), "--seeds=1")
    assert "trained on different versions of ner" in t5x("report out")
    shutil.rmtree("base")
    t5x("export alone base")
    assert (seeds_run(), count()) == ([0], "1")


def test_a_sweep_from_before_shared_masks_keeps_its_cells_and_its_kind_of_dropout(trained_runs, t5x):
    t5x(NER, "--seeds=1", "--keep_weights")
    stored = json.loads(Path("out/sweep.json").read_text())
    del stored["attention_dropout"]
    Path("out/sweep.json").write_text(json.dumps(stored))
    t5x(NER, "--seeds=2", "--keep_weights")
    t5x(NER, "--seeds=2", "--gin.ATTENTION_DROPOUT=independent")
    assert "ATTENTION_DROPOUT was not set" in t5x(NER, "--dry_run", "--gin.ATTENTION_DROPOUT=shared")
    assert [seed for seed, _ in trained_runs] == [0, 1]
    first, second = (path.read_text() for path in sorted(Path("out").rglob("config.gin")))
    assert "ATTENTION_DROPOUT = 'shared'" in first
    assert "ATTENTION_DROPOUT = 'independent'" in second


def seeds_and_report(trained_runs, t5x, *flags):
    """Reruns the sweep, and gives the seeds that it trained and what the report then shows."""
    trained_runs.clear()
    t5x(NER, *flags)
    return [seed for seed, _ in trained_runs], t5x("report out")


def test_runs_of_another_trainer_are_kept_and_marked_and_never_averaged(trained_runs, t5x, monkeypatch):
    t5x(NER.replace("base", "base twin=base"), "--seeds=2")
    earlier = {path: path.read_bytes() for path in Path("out").rglob("result.json")}
    monkeypatch.setattr(recipes, "TRAINER_REVISION", recipes.TRAINER_REVISION + 1)
    assert "Runs of base that another release's trainer made: 2 of 2 on ner." in t5x("report out")

    seeds, report = seeds_and_report(trained_runs, t5x, "--seeds=3")
    assert seeds == [0, 1, 2]
    assert "Runs of base that are kept but left out" in report
    assert "twin is not tested against base, since the runs differ in the trainer." in report
    makers = {(row["model"], int(row["trainer_revision"])) for row in rows("out/report/runs.csv")}
    assert makers == {("base", recipes.TRAINER_REVISION), ("twin", recipes.TRAINER_REVISION - 1)}
    assert {path: path.read_bytes() for path in earlier} == earlier


def test_a_changed_default_starts_new_cells_and_its_old_value_brings_the_old_back(trained_runs, t5x, monkeypatch):
    t5x(NER, "--seeds=1")

    class LaterSettings(Settings, frozen=True):
        max_gradient_norm: float = 0.5

    monkeypatch.setattr("nguni_jax.config.gin_files.Settings", LaterSettings)
    assert "MAX_GRADIENT_NORM was 1.0" in t5x(NER, "--dry_run")
    assert seeds_and_report(trained_runs, t5x, "--seeds=2")[0] == [0, 1]
    assert seeds_and_report(trained_runs, t5x, "--seeds=1", "--gin.MAX_GRADIENT_NORM=1.0")[0] == []


def test_new_fields_in_a_models_config_and_in_the_settings_keep_finished_cells(trained_runs, t5x, monkeypatch):
    t5x(NER, "--seeds=1")

    class LaterSettings(Settings, frozen=True):
        rank: Annotated[int, WEIGHTS] = 0

    for module in "config.gin_files", "config.settings":
        monkeypatch.setattr(f"nguni_jax.{module}.Settings", LaterSettings)
    as_dict = dataclasses.asdict
    monkeypatch.setattr(dataclasses, "asdict", lambda x: as_dict(x) | {"new_field": 1})
    assert seeds_and_report(trained_runs, t5x, "--seeds=1")[0] == []
    config = json.loads(Path("base/config.json").read_text())
    Path("base/config.json").write_text(json.dumps(config | {"layer_norm_eps": 1e-3}))
    assert seeds_and_report(trained_runs, t5x, "--seeds=1")[0] == [0]


def test_every_deciding_setting_has_a_reference_value():
    """Without one, a later change to its default would mix unlike cells."""
    settings = load_settings(["finetune.gin"], ["MIXTURE_OR_TASK_NAME = 't2x_xh'", "MODEL_DIR = 'run'"])
    used = recipes.deciding(settings.model_copy(update={"lora_rank": 1, "optimizer": "t5x_adafactor"}))
    optional = {name for name in used if not Settings.model_fields[name.lower()].is_required()}
    assert optional - {"ATTENTION_DROPOUT"} <= recipes.REFERENCE_VALUES.keys()


@pytest.mark.parametrize(("task", "losses"), [("ner", {1: 0.8972}), ("last", {1: 4.8526})])
def test_the_trainer_gives_the_losses_of_its_revision(task, losses, random_xlmr, random_byt5, t5x):
    """If this fails, new cells are unlike stored ones. Raise TRAINER_REVISION, and add the new revision's losses."""
    (xlmr_support if task == "ner" else t5_support).write_tasks()
    path = Path(shutil.copytree(random_xlmr if task == "ner" else random_byt5, "base"), "model.safetensors")
    random, shapes = np.random.default_rng(0), {name: x.shape for name, x in safetensors.numpy.load_file(path).items()}
    weights = {name: random.normal("norm.weight" in name.lower(), 0.1, shapes[name]) for name in sorted(shapes)}
    safetensors.numpy.save_file({name: x.astype(np.float32) for name, x in weights.items()}, path, {"format": "pt"})
    t5x(NER, f"--tasks={task}", "--seeds=1", "--gin.EPOCHS=1", "--gin.DTYPE=float32", sweep_support.SHORT[1])
    (run,) = Path("out").glob("models/*/*/*/*/recipe/run")
    assert support.losses(run)[-1] == pytest.approx(losses[recipes.TRAINER_REVISION], rel=1e-3)


def test_a_changed_scorer_scores_every_seed_again_without_training(trained_runs, t5x, monkeypatch):
    t5x(NER, "--seeds=2")
    monkeypatch.setattr(labels, "_accuracy", lambda *_: {"accuracy": labels.Score(12.5, "changed")})
    monkeypatch.setattr(saved_predictions, "_scoring_code", lambda: "changed")
    assert seeds_and_report(trained_runs, t5x, "--seeds=1")[0] == []
    assert [row["score"] for row in rows("out/report/runs.csv") if row["metric"] == "accuracy"] == ["12.5", "12.5"]
    (first,) = Path("out").rglob("seed-0/result.json")
    assert cells.CellResult.read(first).used.tests["ner"].scores["accuracy"] == 12.5


def test_a_sweep_of_format_1_keeps_its_cells_when_it_is_run_again(trained_runs, t5x, monkeypatch):
    """The folder's name is the digest that format 1 gave, from an identity that this release might not compute."""
    with monkeypatch.context() as earlier:
        earlier.setattr(StoredModel, "identity", lambda *_: "of-format-1")
        t5x(NER, "--seeds=1")
    later = {"config", "vocabulary", "is_fine_tuned", "trainer", "labels", "leaked", "scorer", "software"}

    def as_format_1(fields):
        return {name: 1 if name == "format_version" else x for name, x in fields.items() if name not in later}

    for name in "sweep.json", "plan.json", "result.json", "attempt.json":
        for path in Path("out").rglob(name):
            path.write_text(json.dumps(json.loads(path.read_text(), object_hook=as_format_1)))
    plan = json.loads(Path("out/models/base/ner/plan.json").read_text())
    settings = {"TASK_FEATURE_LENGTHS": {"inputs": 512}, "BATCH_SIZE": 8, "LEARNING_RATE": 0.01, "EPOCHS": 8.0}
    assert plan["recipe"] == fingerprint("of-format-1", plan["training_digest"], settings, [])
    t5x("report out")
    before = rows("out/report/results.csv")
    assert before[0]["mean_without_leaked"]
    assert seeds_and_report(trained_runs, t5x, "--seeds=1")[0] == []
    assert rows("out/report/results.csv") == before


@pytest.mark.parametrize(
    ("name", "keeps", "retrained"),
    [
        ("recipe/ner.jsonl", None, [0]),
        ("recipe/ner.jsonl", 0.5, [0]),
        ("ner.jsonl", None, []),
        ("result.json", 0.5, []),
    ],
)
def test_a_cell_with_a_lost_or_truncated_file_runs_again(name, keeps, retrained, trained_runs, t5x):
    t5x(NER, "--seeds=2")
    (cell,) = Path("out").rglob("seed-0")
    whole = (cell / name).read_bytes()
    if keeps:
        (cell / name).write_bytes(whole[: int(keeps * len(whole))])
    else:
        (cell / name).unlink()
    assert ("unfinished: 1 of 2" in t5x("report out")) == (name != "ner.jsonl")
    seeds, report = seeds_and_report(trained_runs, t5x, "--seeds=2")
    assert (seeds, "unfinished" in report, (cell / name).read_bytes()) == (retrained, False, whole)


def test_kept_weights_outlive_a_truncated_result_and_their_card_gets_their_scores(trained_runs, t5x):
    t5x(NER, "--seeds=2", "--keep_weights")
    (cell,) = Path("out").rglob("seed-1")
    (cell / "result.json").write_text("{")
    t5x(NER, "--seeds=2")
    t5x(f"export {cell}/recipe/run exported --results out")
    test = cells.CellResult.read(cell / "result.json").used.tests["ner"]
    (line,) = (x for x in Path("exported/README.md").read_text().splitlines() if "| test | accuracy |" in x)
    assert f"| {test.scores['accuracy']:.2f} | {test.unseen_scores['accuracy']:.2f} |" in line


@pytest.fixture
def zero_shot(trained_runs, monkeypatch):
    """Adds a test set for the `ner` model. Two of its four sentences are in ner's train split, and one in its own."""
    sentences = [*Path("train.conll").read_text().split("\n\n")[:2], "Molo B-A\nbo B-U", "Ewe O\nkakhulu O"]
    Path("far-test.conll").write_text("\n\n".join(sentences))
    Path("far-train.conll").write_text(sentences[-1])
    far = "far/Task.kind = 'tagging'\nfar/Task.train = 'far-train.conll'\nfar/Task.test = 'far-test.conll'\n"
    Path("tasks.gin").write_text(xlmr_support.TASKS + far)


def test_a_zero_shot_test_set_gets_its_own_collapse_and_the_leaks_of_what_was_trained_on(zero_shot, t5x, monkeypatch):
    tested = [Row("NER", name, "", "ner", name, "f1_micro", is_zero_shot=name == "far") for name in ("ner", "far")]
    monkeypatch.setattr(catalogue, "TABLES", [dataclasses.replace(paper.TABLE_2, rows=tested)])
    monkeypatch.setattr(catalogue, "TRAININGS", {"ner"})
    find = experiments.find_experiments  # It would also run `ner` alone, as one of the user's tasks.
    monkeypatch.setattr(experiments, "find_experiments", lambda *x, **options: find(*x, **options)[:1])
    answer = LabelModel.answer

    def collapsed_on_far(model, inputs, prefix):
        return [["O"] * len(words) for words in inputs] if len(inputs) == 4 else answer(model, inputs, prefix)

    monkeypatch.setattr(LabelModel, "answer", collapsed_on_far)
    t5x(NER, "--seeds=1")
    lines = t5x("report out").splitlines()
    assert [x.split()[0] for x in lines if "micro" in x and "†" in x] == ["far"]
    assert any("without 2 leaked" in x for x in lines)
    assert {(row["task"], row["collapsed"]) for row in rows("out/report/runs.csv")} == {
        ("ner", "False"),
        ("far", "True"),
    }


def test_eval_counts_leaks_in_what_the_model_was_trained_on_or_leaves_them_out(zero_shot, t5x):
    t5x(NER, "--seeds=1", "--keep_weights")
    (run,) = Path("out").rglob("recipe/run")
    evaluate = f"eval --gin_file=tasks.gin --gin.CHECKPOINT_PATH={run} --gin.MIXTURE_OR_TASK_NAME=far"
    assert "2 not in train" in t5x(evaluate, "--gin.EVAL_OUTPUT_DIR=first")
    (record,) = support.json_lines("first/inference_eval/far-metrics.jsonl")
    assert (record["unseen_in"], record["unseen_examples"]) == (["ner"], 2)
    assert "not at hand" in t5x(evaluate, "--gin.EVAL_OUTPUT_DIR=second", "--gin.ner/Task.train=far-train.conll")
    assert support.json_lines("second/inference_eval/far-metrics.jsonl")[0]["unseen_scores"] is None

    del record["unseen_in"]  # As format 1 wrote it, when the count was of far's train split.
    Path("first/inference_eval/far-metrics.jsonl").write_text(json.dumps(record | {"collapsed": True}))
    t5x(f"export {run} exported --results first")
    assert f"to one class) | test | accuracy | {record['accuracy']:.2f} | - |" in Path("exported/README.md").read_text()


def test_eval_knows_a_text_models_training_data_by_its_contents(t5x, random_byt5):
    t5_support.write_tasks()
    t5x(f"nglueni {random_byt5} --out out --gin_file=tasks.gin --tasks last --keep_weights", *sweep_support.SHORT)
    (run,) = Path("out").rglob("recipe/run")
    evaluate = f"eval --gin_file={run}/config.gin --gin.MIXTURE_OR_TASK_NAME=first"
    assert "the train split of last" in t5x(evaluate)
    assert "not at hand" in t5x(evaluate, "--gin.last/Task.train=first.jsonl")


def test_under_early_stopping_a_collapse_is_judged_on_the_best_weights(trained_runs, t5x, monkeypatch):
    """The first step's weights answer O to everything, and are made the best. The last ones have learnt the task."""
    validate, losses = LabelValidator.validate, itertools.count()
    monkeypatch.setattr(LabelValidator, "validate", lambda *arguments: validate(*arguments) | {"loss": next(losses)})
    shutil.copy("test.conll", "dev.conll")
    t5x(f"{NER} --seeds=1 --gin.EARLY_STOPPING_PATIENCE=100 --gin.EPOCHS=20 --gin.ner/Task.validation=dev.conll")
    assert [batch for _, batch in trained_runs] == [8, 128]
    t5x("report out")
    assert {row["collapsed"] for row in rows("out/report/runs.csv") if row["attempt"] == "recipe"} == {"True"}


def test_a_collapse_is_repeated_at_batch_128_and_both_runs_show(trained_runs, t5x):
    Path("train.conll").write_text("Molo O\nMolo O\n\n" * 40 + "Molo B-A\nMolo O\n")
    t5x(NER, "--seeds=1", "--gin.TRAIN_STEPS=10")
    assert trained_runs == [(0, 8), (0, 128)]
    report = t5x("report out")
    assert all(words in report for words in ("†", "collapsed, used", "BATCH_SIZE = 128"))
    assert {row["attempt"] for row in rows("out/report/runs.csv")} == {"recipe", "batch_size-128"}


def test_a_failed_cell_is_recorded_and_the_rest_go_on(trained_runs, t5x):
    flags = "--seeds=1", "--tasks=ner,topic", "--gin.ner/LEARNING_RATE=1e30"
    assert "base on ner, seed 0: The loss" in t5x(NER, *flags, fails=True)
    assert "Runs of base that failed: 1 of 1 on ner." in t5x("report out")
    assert {row["task"] for row in rows("out/report/results.csv")} == {"topic"}


def test_scores_that_lacked_java_are_added_later(trained_runs, t5x, random_byt5, monkeypatch, without_java):
    monkeypatch.setenv("PATH", without_java)
    if not shutil.which("java"):
        pytest.skip("needs Java")
    t5_support.write_tasks()
    command = f"nglueni {random_byt5} --out out --gin_file=tasks.gin --tasks last", *sweep_support.SHORT
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        assert "need Java" in t5x(*command)
    t5x(*command), t5x("report out")
    assert len(trained_runs) == 1
    assert "meteor" in {row["metric"] for row in rows("out/report/results.csv")}


def test_the_grid_is_chosen_on_validation(trained_runs, t5x, random_byt5, monkeypatch):
    """The test set's references are the untrained model's own outputs, so a choice made on test would take that."""
    t5_support.write_tasks()
    sources = [f"{phrase}!" for phrase in t5_support.PHRASES[32:]]
    outputs = api.load_model(random_byt5, max_length=17).predict([f"First: {source}" for source in sources])
    tests = [{"source": source, "target": text} for source, text in zip(sources, outputs, strict=True) if text]
    Path("own-outputs.jsonl").write_text("\n".join(map(json.dumps, tests)))
    monkeypatch.setitem(paper.GRIDS, "first", [{"LEARNING_RATE": rate} for rate in (0.0, 2e-2, 1e38)])
    command = f"nglueni {random_byt5} --out out --gin_file=tasks.gin --tasks first --grid --keep_weights"
    assert "--grid chooses LEARNING_RATE" in t5x(command, "--gin.LEARNING_RATE=0.5", fails=True)
    t5x(command, "--gin.first/Task.test=own-outputs.jsonl", *sweep_support.SHORT)
    (result,) = (cells.CellResult.read(path) for path in Path("out").rglob("result.json"))
    untrained, trained, diverged = result.attempts
    assert untrained.validation < trained.validation
    assert trained.tests["first"].scores["chrf++"] < 50
    assert (result.chosen, list(trained.tests), untrained.tests, diverged.diverged) == (1, ["first"], {}, True)
    assert {path.parents[1].name for path in Path("out").rglob("checkpoint_*")} == {trained.name}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nglueni base --out out --tasks nlapost_hx", "Did you mean nlapost_xh?"),
        ("nglueni base --out out --tasks t2x_xh", "None of those tasks suits"),
        ("nglueni base --out out", "nchlt_genre_zu (train, validation, test)"),
        (f"{NER} --gin.MODEL_DIR=a", "sets MODEL_DIR itself"),
        (f"{NER} --grid", "--grid applies only to masakhanews_headline_xh"),
        ("report base", "holds no sweep"),
    ],
)
def test_a_mistake_gets_a_message(line, message, trained_runs, t5x):
    assert message in t5x(line, fails=True)
    assert not Path("out").exists()
