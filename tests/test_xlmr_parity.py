"""XLM-R against Transformers. Ours is packed and theirs is padded, so these also show that packing changes nothing."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import transformers

from nguni_jax.checkpoints.layouts import export_weights
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.data.masking import Masking
from nguni_jax.data.packing import encode, pack
from nguni_jax.gin_files import load_settings
from nguni_jax.models.network import Network
from nguni_jax.training.job import plan_job
from tests import support, xlmr_support
from tests.xlmr_support import SENTENCES

BASE = "FacebookAI/xlm-roberta-base"
MODELS = ["tiny", pytest.param(BASE, marks=pytest.mark.slow)]


@pytest.fixture
def name(request, random_xlmr):
    return str(random_xlmr) if request.param == "tiny" else support.hub_model(request.param)


def with_head(name, head, folder):
    torch.manual_seed(0)
    model = xlmr_support.torch_model(name, head, **({} if head == "masked_lm" else {"num_labels": 3}))
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return model, open_model(str(folder))


def batches_for(head, vocabulary, tokenizer):
    """Ours, where its answers lie, and theirs."""
    random, texts = np.random.default_rng(0), SENTENCES[:5]
    if head == "masked_lm":
        batch = Masking.for_vocabulary(vocabulary).batch(
            vocabulary.encode_joined(SENTENCES)[:80].reshape(2, 40), random, 40
        )
        labels = np.full(batch["tokens"].shape, -100)
        np.put_along_axis(labels, batch["picks"], batch["labels"], axis=1)
        return batch, slice(None), {"input_ids": torch.tensor(batch["tokens"]).long(), "labels": torch.tensor(labels)}
    inputs = [text.split() if head == "tagging" else [text] for text in texts]
    labels = [random.integers(3, size=len(words)).tolist() for words in inputs]
    encoded = zip(encode(inputs, vocabulary, 64, tagging=head == "tagging"), labels, strict=True)
    batch, places = pack([segment for x, y in encoded for segment in x.labelled(y).segments], 96)
    assert len(batch["tokens"]) < len(texts)
    return batch, places, xlmr_support.torch_inputs(tokenizer, texts, labels, tagging=head == "tagging")


@pytest.mark.parametrize("head", ["masked_lm", "tagging", "classification"])
@pytest.mark.parametrize("name", MODELS, indirect=True)
def test_logits_loss_and_gradients(name, head, tmp_path):
    theirs, ours = with_head(name, head, tmp_path)
    weights = dict(ours.read_weights())
    batch, places, inputs = batches_for(head, ours.vocabulary, transformers.AutoTokenizer.from_pretrained(name))
    # In float32, PyTorch's own rounding of the real masked-LM gradients is about the tolerance.
    expected = theirs.double()(**inputs)
    expected.loss.backward()

    features = [batch.get(feature) for feature in ("tokens", "positions", "segments", "picks")]
    logits = np.asarray(jax.jit(lambda w: Network(ours.config).bind(w)(*features))(weights))
    answers = expected.logits[inputs["labels"] != -100].detach().numpy()
    assert support.relative_error(logits.reshape(-1, logits.shape[-1])[places], answers) < 1e-4

    loss, gradients = support.loss_and_gradients(support.make_trainer(ours.config), weights, batch)
    assert loss == pytest.approx(expected.loss.item(), rel=1e-5)
    gradients = export_weights(ours.config, gradients.items())
    parameters = dict(theirs.named_parameters(remove_duplicate=False))
    assert len(gradients) == len(list(theirs.parameters()))
    for key, parameter in ((key, parameters[key]) for key in gradients):
        if key.endswith("key.bias"):  # It shifts all of a query's scores alike, so its gradient is only rounding.
            assert np.abs(gradients[key]).max() < 1e-5
        else:
            assert support.relative_error(gradients[key], parameter.grad.numpy()) < 1e-4, key


@pytest.mark.parametrize(
    ("name", "task"),
    [("tiny", "ner"), ("tiny", "topic"), pytest.param(BASE, "ner", marks=pytest.mark.slow)],
    indirect=["name"],
)
def test_twenty_steps_of_the_command_follow_transformers(name, task, t5x):
    xlmr_support.write_tasks()
    rate = 5e-5 if name == BASE else 2e-3
    bindings = [f"INITIAL_CHECKPOINT_PATH = {name!r}", f"MIXTURE_OR_TASK_NAME = {task!r}", "MODEL_DIR = 'run'"]
    bindings += ["DROPOUT_RATE = 0", "BATCH_SIZE = 5", "TRAIN_STEPS = 20", "EVAL_PERIOD = 0", f"LEARNING_RATE = {rate}"]
    settings = load_settings(["finetune.gin", "tasks.gin"], [*bindings, "DTYPE = 'float32'"])
    job = plan_job(settings, Path())
    config, rows = job.curriculum.config, job.curriculum.embedding_rows
    theirs = xlmr_support.torch_model(name, config.head, num_labels=len(config.labels))
    head = export_weights(config, (item for item in job.initial_weights(job.initial, 0) if item[0].startswith("head/")))
    theirs.load_state_dict({key: torch.tensor(value) for key, value in head.items()}, strict=False)
    Path("run.gin").write_text(settings.as_gin())
    t5x("train --gin_file=run.gin")

    optimizer = torch.optim.AdamW(theirs.parameters(), lr=rate, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 20)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for step, loss in enumerate(support.losses("run")):
        batch = job.curriculum.batches.training_batch(step)
        by_segment = [
            x[y == n] for x, y in zip(rows[batch["tokens"]], batch["segments"], strict=True) for n in set(y) - {0}
        ]
        texts = tokenizer.batch_decode(by_segment, skip_special_tokens=True)
        assert len(texts) == 5 and set(texts) <= set(SENTENCES)
        names = [xlmr_support.tags_of(x) if task == "ner" else [xlmr_support.topic_of(x)] for x in texts]
        labels = [list(map(config.labels.index, x)) for x in names]
        expected = theirs(**xlmr_support.torch_inputs(tokenizer, texts, labels, tagging=task == "ner")).loss
        expected.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
        assert loss == pytest.approx(expected.item(), rel=1e-3), step
    assert step == 19
    embedding = theirs.get_input_embeddings().weight.detach().numpy()
    assert support.relative_error(support.weights_of("run")["embedding"], embedding) < 1e-4


@pytest.mark.parametrize("head", ["masked_lm", "tagging", "classification"])
def test_import_then_export_is_bit_exact(head, random_xlmr, t5x):
    theirs, _ = with_head(random_xlmr, head, "base")
    t5x("export base out")
    exported = xlmr_support.torch_model("out", head).state_dict()
    assert all(torch.equal(exported[key], value) for key, value in theirs.state_dict().items())
    assert json.loads(Path("out/config.json").read_text())["architectures"] == [type(theirs).__name__]


def test_the_real_tokenizer_matches_and_keeps_control_tokens_out():
    from nguni_jax.checkpoints.hugging_face import hub_vocabulary

    vocabulary, tokenizer = hub_vocabulary(support.hub_model(BASE)), transformers.AutoTokenizer.from_pretrained(BASE)
    texts = [*SENTENCES, "R1,200  ﬁ é 😀"]
    assert [x.segments[0].tokens for x in encode([[x] for x in texts], vocabulary, 512, tagging=False)] == tokenizer(
        texts
    ).input_ids
    assert 3 < vocabulary.encode("<s> a</s> <pad> <mask>").min() <= vocabulary.encode("<mask>").max() < 250_001
    (example,) = encode([["a", "\u200b", "\x08", "b"]], vocabulary, 512, tagging=True)
    assert len(example.segments[0].picks) == len(set(example.segments[0].picks)) == 4
