"""The test of a difference: its level and power, and its agreement with sacreBLEU's command and the scorers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.config import registry
from nguni_jax.metrics import text_scores
from nguni_jax.metrics.labels import UNKNOWN
from nguni_jax.metrics.scoring import compute_scores
from nguni_jax.metrics.significance import LEVEL, compare, p_value
from tests.xlmr_support import SENTENCES


@pytest.mark.system
def test_texts_get_the_p_values_of_sacrebleus_command(t5x, t5x_json):
    random = np.random.default_rng(0)
    for name, kept in ("source", 1), ("gold", 1), ("a", 0.8), ("b", 0.75):
        Path(name).write_text(
            "".join(" ".join(x for x in line.split() if random.random() < kept) + "\n" for line in SENTENCES)
        )
    Path("t.gin").write_text("t/Task.kind = 'text_to_text'\nt/Task.test = {'inputs': 'source', 'targets': 'gold'}")
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        "gold",
        "-i",
        "a",
        "b",
        "-m",
        "bleu",
        "chrf",
        "--paired-bs",
        "-f",
        "latex",
    ]
    table = subprocess.check_output(command, text=True)
    ours = t5x_json("score t b --baseline a --gin_file=t.gin --details")["against_baseline"]
    assert all(f"p = {ours[name]['sacrebleu_p_value']:.4f}" in table for name in ("bleu", "chrf")), json.dumps(ours)
    assert t5x_json("score t a --baseline a --gin_file=t.gin --json")["chrf++_p_value"] == 1


@pytest.mark.parametrize("kind", ["text_to_text", "classification"])
@pytest.mark.system
def test_only_several_seeds_on_each_side_get_a_verdict(kind, t5x, t5x_json):
    random, target = np.random.default_rng(0), {"text_to_text": "target", "classification": "label"}[kind]
    gold = ["ewe mhlobo", "hayi bo"] * 50
    records = ({"source": str(n), "text": str(n), target: x} for n, x in enumerate(gold))
    Path("gold.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("t.gin").write_text(f"t/Task.kind = '{kind}'\nt/Task.test = 'gold.jsonl'")
    for name, accuracy in {"a1": 0.5, "a2": 0.5, "a3": 0.5, "b1": 0.9, "b2": 0.9, "b3": 0.9}.items():
        answers = [x if random.random() < accuracy else gold[n - 1] for n, x in enumerate(gold)]
        Path(name).write_text("\n".join(answers))
    metric = "chrf" if kind == "text_to_text" else "accuracy"

    several = "score t 'b?' --baseline 'a?' --gin_file=t.gin"
    found = t5x_json(several, "--details")["against_baseline"][metric]
    each = [t5x_json(f"score t b{seed} --gin_file=t.gin --json")[metric] for seed in (1, 2, 3)]
    assert (found["system"], found["covers_seeds"]) == (pytest.approx(np.mean(each)), True)
    assert "yes" in t5x(several)
    for single in "score t b1 --baseline a1 --gin_file=t.gin", "score t 'b?' --baseline a1 --gin_file=t.gin":
        assert "p < 0.05" not in t5x(single)
        assert "test-set sampling only" in t5x(single, "--json")


@pytest.mark.parametrize("name", ["masakhaner_xh", "nlapost_xh"])
@given(data=st.data())
def test_the_resampled_metrics_are_the_scorers(name, data):
    task = registry.find_task(name, {})
    pair = st.tuples(st.sampled_from(task.labels[:5]), st.sampled_from([*task.labels[:5], UNKNOWN]))
    sentences = data.draw(st.lists(st.lists(pair, min_size=1, max_size=6), min_size=1, max_size=6))
    gold, guesses = ([[x[side] for x in sentence] for sentence in sentences] for side in (0, 1))
    found = compare(task.unit, gold, [guesses], [guesses])
    assert {x.p_value for x in found.values()} == {1}
    assert {key: x.system for key, x in found.items()} == pytest.approx(
        {key: x.value for key, x in compute_scores(task, gold, guesses).items()}
    )


def share_found_to_differ(seeds, deviations, gap=0.0, examples=2000, trials=1000):
    """Simulates taggers near 80% accuracy, with the seeds' deviations and the gap in points.

    Examples differ in difficulty, each system has its own luck with each example, and each run adds its own.
    """
    random, found = np.random.default_rng(0), 0
    draws = np.vstack([np.ones(examples), random.multinomial(examples, np.full(examples, 1 / examples), 100)])
    draws = draws * 100 / examples
    for _ in range(trials):
        difficulty, sides = random.normal(size=examples), []
        for count, deviation, mean in zip(seeds, deviations, (80, 80 + gap), strict=True):
            luck = 0.1 * random.normal(size=examples) + 0.1 * random.normal(size=(count, examples))
            thresholds = scipy.special.ndtri(random.normal(mean, deviation, (count, 1)).clip(1, 99) / 100)
            is_right = (difficulty + luck) / 1.02**0.5 < thresholds
            sides.append(np.einsum("re,de->rd", is_right.astype(float), draws))
        found += p_value(*sides, examples) < LEVEL
    return found / trials


@pytest.mark.parametrize("deviation", [0, 0.5, 2])
@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.system
def test_equal_systems_are_seldom_called_different(seeds, deviation):
    assert share_found_to_differ((seeds, seeds), (deviation, deviation)) <= 0.05


def test_the_level_holds_when_the_side_with_fewer_seeds_varies_more():
    assert share_found_to_differ((2, 5), (2, 0.2)) <= 0.07


@pytest.mark.parametrize("deviation", [0.5, 2])
def test_a_gap_of_four_deviations_is_found_with_five_seeds(deviation):
    assert share_found_to_differ((5, 5), (deviation, deviation), gap=4 * deviation) >= 0.9


def test_two_seeds_that_vary_far_more_than_the_examples_do_not_make_a_difference():
    random, gold = np.random.default_rng(0), [["N"]] * 100

    def system():
        return [[["N" if n < right else "V"] for n in range(100)] for right in random.normal(60, 15, 2)]

    assert sum(compare("label", gold, system(), system())["accuracy"].p_value < LEVEL for _ in range(100)) <= 5


def test_the_p_is_students_when_only_one_sides_seeds_vary():
    scores = np.array([81.0, 83, 82, 85])
    expected = scipy.stats.ttest_1samp(scores, 80).pvalue
    assert p_value(np.full((3, 10), 80.0), np.tile(scores[:, None], 10), 100) == pytest.approx(expected)


def test_equally_good_texts_are_seldom_called_different(monkeypatch):

    bleu, random = text_scores.sacrebleu_metrics()["bleu"], np.random.default_rng(0)
    monkeypatch.setattr(text_scores, "sacrebleu_metrics", lambda: {"bleu": bleu})

    def system():
        return [[[" ".join(x for x in line.split() if random.random() < 0.7)] for line in SENTENCES]]

    found = [compare("text", [[x] for x in SENTENCES], system(), system())["bleu"] for _ in range(150)]
    assert sum(x.p_value < 0.05 for x in found) <= 11 < sum(x.sacrebleu_p_value < 0.05 for x in found)


def test_the_interval_of_an_accuracy_is_the_binomial_one(t5x, t5x_json):
    Path("gold.csv").write_text("text,label\n" + "".join(f"text {n},{'ab'[n % 2]}\n" for n in range(400)))
    Path("guesses.txt").write_text("".join(f"{'ab'[(n + (n < 100)) % 2]}\n" for n in range(400)))
    command = "score t guesses.txt --gin.t/Task.kind=classification --gin.t/Task.test=gold.csv --interval"
    expected = np.array(scipy.stats.binom.interval(0.95, 400, 0.75)) / 4
    assert t5x_json(f"{command} --json")["intervals"]["accuracy"] == pytest.approx(expected, abs=0.6)
    assert "The 95% interval of f1_macro is" in t5x(command)
