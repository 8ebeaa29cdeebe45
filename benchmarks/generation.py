"""Greedy generation by a decoder, from about 100 tokens to 64 more. Random weights hardly ever stop sooner."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measuring import Measurement, torch_device, when_warm

_NEW_TOKENS = 64


def _texts(options: Namespace) -> list[str]:
    return inputs.texts(np.linspace(120, 180, 16 if options.is_cpu else 128))


def ours(options: Namespace, folder: Path) -> Measurement:
    from nguni_jax import api

    model = api.load_model(options.model, options.dtype, num_beams=1, max_new_tokens=_NEW_TOKENS)
    return when_warm(lambda: model.generate(_texts(options)), compiles=True)


def peer(options: Namespace, folder: Path, compiled: bool) -> Measurement:
    import torch
    import transformers

    device, kind = torch_device(), transformers.AutoModelForCausalLM
    model = kind.from_pretrained(options.model, dtype=options.dtype, attn_implementation="sdpa").to(device)
    if compiled:
        model.forward = torch.compile(model.forward, dynamic=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    features = tokenizer(_texts(options), padding=True, return_tensors="pt").to(device)
    start = features.input_ids.shape[1]
    return when_warm(lambda: model.generate(**features, max_new_tokens=_NEW_TOKENS)[:, start:].tolist(), compiled)
