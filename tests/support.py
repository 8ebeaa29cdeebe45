"""What several test files share."""

import contextlib
import hashlib
import http.server
import json
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
# conftest.py points NGUNI_DATA_DIR at an empty folder, which pytest's worker processes then inherit.
DATA = Path(os.environ.setdefault("NGUNI_TEST_DATA_DIR", os.environ.get("NGUNI_DATA_DIR", "missing"))).resolve()
ORACLE = Path(os.environ.get("NGUNI_ORACLE_DIR", DATA.parent / "oracles")).resolve() / "t5x_tiny"
FEERSUM = DATA / "praekelt/feersum-lid-shared-task/data"

needs_data = pytest.mark.skipif(not FEERSUM.exists(), reason="NGUNI_DATA_DIR does not hold the datasets")
needs_oracle = pytest.mark.skipif(not ORACLE.exists(), reason="NGUNI_ORACLE_DIR does not hold the T5X oracle")

SHORT_RUN = (
    "train --gin_file=demo.gin --gin.TRAIN_STEPS=12 --gin.SAVE_PERIOD=4 --gin.EVAL_PERIOD=6 --gin.WARMUP_STEPS=2"
)


def argv(line, *arguments):
    return [sys.executable, "-m", "nguni_jax", *shlex.split(line), *map(str, arguments)]


def command(line, *arguments, env=None, fails=False, wrapper=(), **options):
    """Runs `t5x` in a process of its own, and gives its output."""
    result = subprocess.run(
        [*wrapper, *argv(line, *arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert bool(result.returncode) == fails, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout + result.stderr


def command_here(line, *arguments, cwd):
    """Runs `t5x` in this process, for a fixture that several tests share. It saves their imports and tracing."""
    from nguni_jax.cli.main import main

    with contextlib.chdir(cwd), mock.patch.dict(os.environ), pytest.raises(SystemExit) as exit_:
        main([*shlex.split(line), *map(str, arguments)])
    assert not exit_.value.code, exit_.value.code


def on_devices(count, function, *arguments):
    """Calls a test file's function in a process with that many simulated devices, and gives its result as JSON."""
    name = function.__name__
    program = f"import json; from {function.__module__} import {name}; print(json.dumps({name}(*{arguments!r})))"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=env, cwd=ROOT))


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def losses(run):
    return [record["loss"] for record in json_lines(Path(run) / "metrics.jsonl")]


def weights_of(model):
    from nguni_jax.checkpoints.loading import open_model

    return dict(open_model(str(model)).read_weights())


def assert_same_weights(first, second):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    for name in first:
        assert first[name].tobytes() == second[name].tobytes(), name


def snapshot(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in Path(folder).rglob("*") if path.is_file()}


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def hub_model(name):
    """The id, once the model is known to be within reach."""
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name


def torch_model(name, **options):
    import transformers

    return transformers.AutoModelForSeq2SeqLM.from_pretrained(str(name), **options).eval()


def write_random_t5(folder, tied=False, **changes):
    """A ByT5 in which no two dimensions are equal, with Transformers' own names and initialisation."""
    import safetensors.torch
    import torch
    import transformers

    config = {
        "vocab_size": 384,
        "d_model": 40,
        "d_ff": 56,
        "d_kv": 8,
        "num_heads": 3,
        "num_layers": 4,
        "num_decoder_layers": 2,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": tied,
        "decoder_start_token_id": 0,
    } | changes
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**config))
    tensors = {name: x.detach() + 0.05 * torch.randn_like(x) for name, x in model.named_parameters()}
    if not tied:  # The constructor ties the head whatever the configuration says.
        tensors["lm_head.weight"] = torch.randn_like(tensors["shared.weight"]) * 0.2
    folder.mkdir(parents=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "t5", "tokenizer_class": "ByT5Tokenizer"}))
    return folder


def padded_batch(rows=3, inputs=150, targets=21, vocabulary=259):
    """Rows of unequal length, long enough to reach the furthest position bucket."""
    from nguni_jax.data.batches import NO_TOKEN, text_to_text_batch

    random = np.random.default_rng(0)

    def ids(length):
        lengths = np.linspace(length, length // 3, rows)[:, None]
        return np.where(np.arange(length) < lengths, random.integers(3, vocabulary, (rows, length)), NO_TOKEN).astype(
            np.int32
        )

    return text_to_text_batch(ids(inputs), ids(targets), start_id=0)


def torch_forward(model, batch):
    import torch

    inputs, targets = (torch.tensor(batch[name]).long() for name in ("encoder_input_tokens", "decoder_target_tokens"))
    return model(input_ids=inputs, attention_mask=inputs > 0, labels=targets.masked_fill(targets == 0, -100))


def our_logits(network, weights, batch):
    import jax

    names = "encoder_input_tokens", "decoder_input_tokens", "encoder_segment_ids", "decoder_segment_ids"
    return np.asarray(jax.jit(lambda w, *features: network.bind(w)(*features))(weights, *map(batch.get, names)))


def assert_same_logits(ours, theirs, batch=None):
    """Compares a model opened here with one that Transformers loaded."""
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.models.network import Network

    batch = batch or padded_batch()
    model, real = open_model(str(ours)), batch["decoder_loss_weights"] > 0
    logits = our_logits(Network(model.config), dict(model.read_weights()), batch)
    assert relative_error(logits[real], torch_forward(theirs, batch).logits.detach().numpy()[real]) < 1e-4


def make_trainer(
    config, *, z_loss=0.0, dropout_rate=0.0, shared=True, microbatches=1, compute=None, mesh=None, **recipe
):
    from nguni_jax.config.settings import Settings
    from nguni_jax.models.layers.compute import Compute
    from nguni_jax.models.layers.dropout import Dropout
    from nguni_jax.models.network import Network
    from nguni_jax.platform import sharding
    from nguni_jax.training.objectives import NextToken, PickedTokens, TextToText
    from nguni_jax.training.optimizers import make_optimizer
    from nguni_jax.training.step import Trainer

    return Trainer(
        network=Network(config),
        objective={"generation": TextToText, "causal_lm": NextToken}.get(config.head, PickedTokens)(z_loss),
        optimizer=make_optimizer(Settings.model_construct(**recipe)),
        max_gradient_norm=recipe.get("max_gradient_norm", 1.0),
        dropout=Dropout(dropout_rate, shares_attention_masks=shared),
        mesh=mesh or sharding.make_mesh(),
        compute=compute or Compute(remat="minimal"),
        microbatches=microbatches,
    )


def loss_and_gradients(trainer, weights, batch):
    import jax

    loss, gradients, weight = jax.device_get(jax.jit(trainer.sums)(weights, trainer.put(batch, seed=0, step=0)))
    return loss / weight, {name: gradient / weight for name, gradient in gradients.items()}


@contextlib.contextmanager
def loopback_server(respond):
    """Serves `respond(method, path, body) -> (status, bytes)`, with any headers third, and yields the address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            request = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, body, *headers = respond(self.command, self.path, request)
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
