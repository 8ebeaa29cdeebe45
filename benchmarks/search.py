"""Beam search with 4 beams, from 512 tokens to 64. Random weights hardly ever stop sooner."""

import os
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measuring import Measurement, torch_device, when_warm

_OUTPUT_TOKENS = 64


def _texts(options: Namespace) -> list[str]:
    return inputs.texts(np.full(8 if options.is_cpu else 32, 511))


def ours(options: Namespace, folder: Path) -> Measurement:
    from nguni_jax import api

    model = api.load_model(options.model, options.dtype, max_length=_OUTPUT_TOKENS + 1)
    return when_warm(lambda: model.generate(_texts(options)), compiles=True)


def peer(options: Namespace, folder: Path, compiled: bool) -> Measurement:
    import torch
    import transformers

    device, kind = torch_device(), transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(options.model, dtype=options.dtype, attn_implementation="sdpa").to(device)
    if compiled:
        model.forward, model.encoder.forward = (torch.compile(x.forward, dynamic=True) for x in (model, model.encoder))
    features = transformers.ByT5Tokenizer()(_texts(options), return_tensors="pt").to(device)
    return when_warm(
        lambda: model.generate(**features, num_beams=4, max_length=_OUTPUT_TOKENS + 1)[:, 1:].tolist(), compiled
    )


def ctranslate2(options: Namespace, folder: Path) -> Measurement:
    import ctranslate2
    import transformers

    device, tokenizer, converted = torch_device(), transformers.ByT5Tokenizer(), str(folder / "converted")
    ctranslate2.converters.TransformersConverter(options.model).convert(converted)
    dtype = "float32" if device == "cpu" else options.dtype  # It has no bfloat16 on a CPU.
    translator = ctranslate2.Translator(converted, device, compute_type=dtype, intra_threads=os.cpu_count())
    tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(_texts(options)).input_ids]

    def search() -> list:
        results = translator.translate_batch(tokens, beam_size=4, max_decoding_length=_OUTPUT_TOKENS)
        return [tokenizer.convert_tokens_to_ids(x.hypotheses[0]) for x in results]

    return when_warm(search, compiles=False)._replace(peak_gb=None)  # The conversion took more than the search.
