"""Fine-tuning XLM-R, and its tokenizer, against Transformers."""

from pathlib import Path

import pytest
import torch
import transformers

from nguni_jax.checkpoints.layouts import export_weights
from nguni_jax.config.gin_files import load_settings
from nguni_jax.data.packing import encode
from nguni_jax.jobs.job import plan_job
from tests import parity, support, xlmr_support
from tests.xlmr_support import SENTENCES

pytestmark = pytest.mark.system

BASE = "FacebookAI/xlm-roberta-base"


@pytest.fixture
def name(request, random_xlmr):
    return str(random_xlmr) if request.param == "tiny" else support.hub_model(request.param)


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
    config, rows = job.curriculum.config, job.curriculum.data.embedding_rows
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
        expected = theirs(**parity.labelled_inputs(tokenizer, texts, labels, tagging=task == "ner")).loss
        expected.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
        assert loss == pytest.approx(expected.item(), rel=1e-3), step
    assert step == 19
    embedding = theirs.get_input_embeddings().weight.detach().numpy()
    assert support.relative_error(support.weights_of("run")["embedding"], embedding) < 1e-4


def test_the_real_tokenizer_matches_and_keeps_control_tokens_out():
    from nguni_jax.checkpoints.transformers_folder import hub_vocabulary

    vocabulary, tokenizer = hub_vocabulary(support.hub_model(BASE)), transformers.AutoTokenizer.from_pretrained(BASE)
    texts = [*SENTENCES, "R1,200  ﬁ é 😀"]
    encoded = encode([[x] for x in texts], vocabulary, 512, tagging=False, reading="enclosed")
    assert [x.segments[0].tokens for x in encoded] == tokenizer(texts).input_ids
    assert 3 < vocabulary.encode("<s> a</s> <pad> <mask>").min() <= vocabulary.encode("<mask>").max() < 250_001
    (example,) = encode([["a", "\u200b", "\x08", "b"]], vocabulary, 512, tagging=True, reading="enclosed")
    assert len(example.segments[0].picks) == len(set(example.segments[0].picks)) == 4
