"""What a released version stored still opens, whole."""

import shutil
from pathlib import Path

import pytest
import transformers

from nguni_jax import api
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.models.network import Network
from tests import parity, support, xlmr_support

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("run", [path.stem for path in sorted(STORED.glob("format_*.gin"))])
def test_a_stored_run_resumes_to_its_recorded_losses(run, t5x):
    """Its log runs on past its checkpoint, so this checks the weights, the optimizer, the batches and the dropout."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    t5x("export", run, "out")
    support.assert_same_logits(run, support.torch_model("out"))
    assert "Resuming from" in t5x(f"train --gin_file={run}.gin")
    assert support.losses(run) == pytest.approx(support.losses(STORED / run), rel=1e-5)


def test_a_run_from_before_shared_masks_cannot_be_switched_to_them(t5x):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    refusal = t5x("train --gin_file=format_1.gin --gin.ATTENTION_DROPOUT=shared", fails=True)
    assert "ATTENTION_DROPOUT was 'independent' and is now 'shared'" in refusal


def test_a_stored_tagger_and_its_export_predict_the_same_and_the_run_resumes(t5x):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    expected = support.json_lines("tagger_format_1.jsonl")
    t5x("export tagger_format_1 again")
    for model in "tagger_format_1", "tagger_export_format_1", "again":
        assert api.load_model(model).predict([x["input"] for x in expected]) == [x["prediction"] for x in expected]
    ours, theirs = open_model("tagger_format_1"), xlmr_support.torch_model("tagger_export_format_1", "tagging")
    examples = parity.examples_for(ours, transformers.AutoTokenizer.from_pretrained("tagger_export_format_1"))
    answers = parity.our_answers(Network(ours.config), dict(ours.read_weights()), examples)
    assert support.relative_error(answers, parity.their_answers(theirs(**examples.theirs), examples)) < 1e-4
    support.assert_same_weights("again", "tagger_export_format_1")
    assert "Resuming from" in t5x("train --gin_file=tagger_format_1.gin")
    assert support.losses("tagger_format_1") == pytest.approx(support.losses(STORED / "tagger_format_1"), rel=1e-5)
