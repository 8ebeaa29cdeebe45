"""Greedy and beam search against Transformers, token for token."""

import functools
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from nguni_jax import api
from tests import support
from tests.t5_support import PHRASES, torch_generate


def ours(name, texts, **options):
    return api.load_model(name, "float32", **options).generate(texts)


def ours_on_8_devices(name, texts, **options):
    program = "import json, sys; from tests.test_decoding import ours; x = json.load(sys.stdin); "
    program += "print(json.dumps(ours(*x[:2], **x[2])))"
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    given = json.dumps([str(name), texts, options])
    return json.loads(
        subprocess.check_output([sys.executable, "-c", program], input=given, env=env, text=True, cwd=support.ROOT)
    )


@pytest.mark.parametrize(
    ("beams", "penalty", "length"), [(1, 1.0, 150), (3, 1.0, 150), (3, 0.0, 40), (3, 2.0, 40), (3, -1.0, 2)]
)
@pytest.mark.system
def test_a_random_model(beams, penalty, length, rambler):
    options = {"num_beams": beams, "max_length": length} | ({"length_penalty": penalty} if beams > 1 else {})
    expected = torch_generate(rambler, PHRASES[:30], **options)[0]
    assert ours(rambler, PHRASES[:30], **options) == expected
    if length == 150:  # Some end at once, and some outgrow the first cache.
        assert min(map(len, expected)) < 64 < max(map(len, expected))


@pytest.mark.system
def test_the_batch_size_and_the_devices_change_nothing(rambler):
    options = {"num_beams": 3, "max_length": 70}
    expected = torch_generate(rambler, PHRASES[:6], **options)[0]
    assert ours(rambler, PHRASES[:6], batch_size=1, **options) == expected
    assert ours_on_8_devices(rambler, PHRASES[:6], **options) == expected


def test_a_tied_output_layer(tmp_path):
    folder = support.write_random_t5(tmp_path / "tied", tied=True, feed_forward_proj="relu")
    assert ours(folder, PHRASES[:4], max_length=9) == torch_generate(folder, PHRASES[:4], num_beams=4, max_length=9)[0]


def test_log_likelihoods(random_byt5):
    tokenizer, model = transformers.ByT5Tokenizer(), support.torch_model(random_byt5)
    found = api.load_model(random_byt5, "float32").log_likelihoods(PHRASES[:5], PHRASES[5:10])
    for source, target, (score, tokens) in zip(PHRASES, PHRASES[5:], found, strict=False):
        inputs = tokenizer(source, text_target=target, return_tensors="pt")
        with torch.no_grad():
            assert (score, tokens) == pytest.approx(
                (-model(**inputs).loss.item() * tokens, inputs.labels.numel()), rel=1e-5
            )


@pytest.mark.system
def test_bfloat16_mostly_agrees(rambler):
    outputs = [api.load_model(rambler, dtype, max_length=3).predict(PHRASES) for dtype in ("float32", "bfloat16")]
    assert np.mean(np.equal(*outputs)) > 0.8


@pytest.fixture(scope="module")
def t2x_byt5(tmp_path_factory, random_byt5):
    folder = tmp_path_factory.mktemp("t2x")
    flags = "--gin.MIXTURE_OR_TASK_NAME=t2x_xh --gin.MODEL_DIR=run --gin.LEARNING_RATE=1e-2 --gin.TRAIN_STEPS=400"
    with mock.patch.dict(os.environ, NGUNI_DATA_DIR=str(support.DATA)):
        support.command_here(
            f"train --gin_file=finetune.gin {flags} --gin.INITIAL_CHECKPOINT_PATH={random_byt5}", cwd=folder
        )
    support.command_here("export run out", cwd=folder)
    return folder / "out"


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize(
    ("model", "count"),
    [
        ("google/flan-t5-small", 12),
        *(pytest.param(x, 200, marks=pytest.mark.slow) for x in ("google/flan-t5-small", "t2x_byt5")),
    ],
)
@pytest.mark.system
def test_real_inputs(model, count, beams, real_data, request):
    name = request.getfixturevalue(model) if model == "t2x_byt5" else support.hub_model(model)
    english = (real_data / "masakhane-io/lafand-mt/data/text_files/en-zul/test.en").read_text().split("\n")
    texts = (
        [x.text for x in api.load_examples("t2x_xh")]
        if model == "t2x_byt5"
        else [f"Translate to German: {x}" for x in english]
    )
    options = {"num_beams": beams, "max_length": 100 if model == "t2x_byt5" else 48}
    expected = torch_generate(name, texts[:count], **options)[0]
    ways = [functools.partial(ours, batch_size=32)]
    if count == 200:
        ways += [functools.partial(ours, batch_size=1), ours_on_8_devices]
    for way in ways:
        assert way(name, texts[:count], **options) == expected
