"""Five-shot classification by likelihood, on texts of SIB-200's length and with its seven labels."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measuring import Measurement, peak_gb, timed, torch_device, when_warm


def ours(options: Namespace, folder: Path) -> Measurement:
    from nguni_jax.catalogue import templates
    from nguni_jax.config.inference_settings import PredictionSettings
    from nguni_jax.data.own_task import OwnTask
    from nguni_jax.inference.model_kinds import load_model

    texts = inputs.texts(np.random.default_rng(0).lognormal(4.7, 0.3, 5 + (16 if options.is_cpu else 204)))
    (folder / "train.jsonl").write_text("\n".join(json.dumps({"text": x, "label": "travel"}) for x in texts[:5]))
    declared = OwnTask(
        kind="classification", train=f"{folder}/train.jsonl", labels=inputs.TOPICS, prompt=templates.TOPIC
    )
    task, model = (
        declared.as_task("topics"),
        load_model(options.model, PredictionSettings(shots=5, dtype=options.dtype)),
    )
    prompts = model.prompts_for([[text] for text in texts[5:]], task)
    (folder / "prompts.json").write_text(json.dumps(prompts))
    return when_warm(lambda: np.sum(model.label_scores(prompts, task)), compiles=True)


def peer(options: Namespace, folder: Path, compiled: bool) -> Measurement:
    """Times lm-evaluation-harness, which reads a prompt once for all its labels of one token."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(options.model, dtype=options.dtype, device=torch_device(), batch_size=4 if options.is_cpu else 32)
    pairs = [(prompt, f" {x}") for prompt in json.loads((folder / "prompts.json").read_text()) for x in inputs.TOPICS]
    requests = [Instance("loglikelihood", {}, pair, number) for number, pair in enumerate(pairs)]
    model.loglikelihood(requests[:1], disable_tqdm=True)
    seconds, results = timed(model.loglikelihood, requests, True)
    return Measurement(seconds, peak_gb(), None, sum(score for score, _ in results))
