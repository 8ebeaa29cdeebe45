"""The parts of best.gin: n-grams beside the network, averaged pieces, and fewer layers."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from nguni_jax import api
from nguni_jax.checkpoints.loading import open_model
from tests import support, tiny_models, xlmr_support
from tests.xlmr_support import SENTENCES

pytestmark = pytest.mark.usefixtures("one_shape")

# The n-grams were not fitted to these, so the network has a say.
UNSEEN = [" ".join(word[::-1] for word in sentence.split()[:4]) for sentence in SENTENCES[36:]]


def train(t5x, model, task, *flags, **options):
    """Trains into `run`, with a validation split that is not the test split."""
    xlmr_support.write_tasks()
    shutil.copy("test.conll", "dev.conll")
    Path("tasks.gin").write_text(f"{xlmr_support.TASKS}ner/Task.validation = 'dev.conll'")
    macros = f"MIXTURE_OR_TASK_NAME={task} INITIAL_CHECKPOINT_PATH={model} MODEL_DIR=run TRAIN_STEPS=4".split()
    return t5x("train --gin_file=best.gin --gin_file=tasks.gin", *(f"--gin.{x}" for x in [*macros, *flags]), **options)


def card_of(folder):
    """Runs the model card's own code, and gives what it defines."""
    exec(re.search(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)[1], defined := {})
    return defined


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("xlmr", []),
        pytest.param("bert", ["AVERAGE_PIECES=False"], marks=pytest.mark.system),
        pytest.param("t5", ["KEEP_LAYERS=1"], marks=pytest.mark.system),
        pytest.param("llama", ["WITH_NGRAMS=False", "KEEP_LAYERS=1"], marks=pytest.mark.system),
    ],
)
def test_the_cards_code_tags_in_pytorch_as_the_run_and_its_export_do(name, flags, tiny_model, t5x):
    train(t5x, tiny_model(name), "ner", "EVAL_PERIOD=0", *flags)
    assert "Transformers' pipeline does not do" in t5x("export run out")
    # Transformers' tokenizer for XLM-R reads </s> as a control token even when it is told to split those.
    odd = ["a", "\u200b", "[SEP]", "" if name == "xlmr" else "</s>"]
    sentences, card = [odd, *(text.split() for text in UNSEEN), []], card_of("out")
    ours = api.load_model("run").answer_with_confidence(sentences)
    assert [card["tag"](words) for words in sentences] == [tags for tags, _ in ours]
    assert api.load_model("out").answer_with_confidence(sentences) == ours
    if ngrams := card.get("ngrams"):  # The probabilities show any slip in the logits that the tags would hide.
        card["ngrams"] = type("Spy", (), {"answer": lambda *given: ngrams.answer(*given)[::-1]})
        assert np.allclose(card["tag"](sentences[0]), ours[0][1], atol=1e-5)
        assert not np.allclose(ngrams.answer(sentences[0])[1], ours[0][1], atol=1e-3)


def test_a_classifier_learns_from_its_n_grams_and_an_export_without_them_is_refused(random_xlmr, t5x):
    train(t5x, random_xlmr, "topic")
    t5x("export run out")
    assert api.load_model("out").predict(SENTENCES) == list(map(xlmr_support.topic_of, SENTENCES))
    card = card_of("out")
    assert list(map(card["classify"], UNSEEN)) == api.load_model("run").predict(UNSEEN)
    Path("out/ngrams.npz").write_bytes(Path("out/ngrams.npz").read_bytes()[:-99])
    assert "ngrams.npz of out is damaged" in t5x("export out again", fails=True)
    card["model"].save_pretrained("copy")
    card["tokenizer"].save_pretrained("copy")
    assert "lacks ngrams.npz" in t5x("export copy again", fails=True)


def test_validation_weighs_the_two_parts_and_scores_what_eval_scores(random_xlmr, t5x):
    train(t5x, random_xlmr, "ner")
    during = support.json_lines("run/training_eval/metrics.jsonl")[-1]
    assert during["f1_micro"] >= during["ngrams_f1_micro"] > during["network_f1_micro"]
    ngrams = open_model("run").ngrams
    assert ngrams.ngram_weight > ngrams.network_weight
    t5x("eval --gin_file=run/config.gin --gin.SPLIT=validation")
    assert support.json_lines("run/eval/inference_eval/ner-metrics.jsonl")[-1]["f1_micro"] == during["f1_micro"]
    assert "decided in training" in t5x("eval --gin_file=run/config.gin --gin.WITH_NGRAMS=False", fails=True)
    t5x("eval --gin_file=run/config.gin")
    t5x("export run out")
    assert "## Results" in Path("out/README.md").read_text()


@pytest.mark.system
def test_a_restart_takes_the_n_grams_from_its_checkpoint_and_ends_as_a_straight_run_does(random_xlmr, t5x):
    flags = "SAVE_PERIOD=2", "KEEP_CHECKPOINTS=None"
    assert "Fitting the n-gram model" in train(t5x, random_xlmr, "ner", *flags)
    straight = api.load_model("run").weights_digest
    shutil.rmtree("run/checkpoint_4")
    output = train(t5x, random_xlmr, "ner", *flags)
    assert "Resuming from" in output and "Fitting the n-gram model" not in output
    assert api.load_model("run").weights_digest == straight


@pytest.mark.system
def test_a_sweep_scores_both_parts_and_takes_no_dead_network_for_a_collapse(random_xlmr, t5x):
    xlmr_support.write_tasks()
    flags = "--gin_file=best_cpu.gin --gin_file=tasks.gin --tasks topic --seeds 1 --gin.KEEP_LAYERS=1"
    output = t5x(f"nglueni {random_xlmr} --out out {flags} --gin.LEARNING_RATE=1e-3 --gin.EPOCHS=1")
    assert "The network alone answers" in output and "Repeating" not in output and "topic 100.00" in output


def test_the_weights_are_never_chosen_on_the_test_split(random_xlmr, t5x):
    assert "WITH_NGRAMS would choose on that" in train(
        t5x, random_xlmr, "ner", "ner/Task.validation='test.conll'", fails=True
    )


@pytest.mark.system
def test_an_adapter_keeps_both_parts(random_xlmr, t5x):
    train(t5x, random_xlmr, "ner", "LORA_RANK=2")
    t5x("export run out --format peft")
    assert api.load_model("out").spans(UNSEEN) == api.load_model("run").spans(UNSEEN)
    assert [card_of("out")["tag"](text.split()) for text in UNSEEN] == api.load_model("run").predict(UNSEEN)


def test_the_layers_kept_are_the_first_ones(random_xlmr, t5x):
    assert "has only 2" in train(t5x, random_xlmr, "ner", "KEEP_LAYERS=3", fails=True)
    train(t5x, random_xlmr, "ner", "KEEP_LAYERS=1", "TRAIN_STEPS=0", "EVAL_PERIOD=0")
    t5x("export run out")
    assert json.loads(Path("out/config.json").read_text())["num_hidden_layers"] == 1
    tokens = torch.tensor([[0, 9, 20, 31, 2]])
    cut, whole = (
        tiny_models.load_in_transformers(*model).eval()(tokens, output_hidden_states=True).hidden_states
        for model in (("out", "tagging"), (random_xlmr, "masked_lm"))
    )
    assert torch.equal(cut[-1], whole[1])
