"""The model, its gradients and the optimizers against Transformers."""

import numpy as np
import pytest
import torch
import transformers
from transformers.models.t5.modeling_t5 import T5Attention

from nguni_jax.checkpoints.layouts import export_weights
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.config.settings import Settings
from nguni_jax.models.t5.config import T5Config
from nguni_jax.models.t5.position_bias import position_buckets
from nguni_jax.training.optimizers import learning_rate
from tests import support


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small", "random ByT5"])
@pytest.mark.system
def test_logits_loss_and_gradients(name, random_byt5):
    name = str(random_byt5) if name == "random ByT5" else support.hub_model(name)
    ours, theirs = open_model(name), support.torch_model(name)
    batch = support.padded_batch(vocabulary=ours.vocabulary.size)
    support.assert_same_logits(name, theirs, batch)

    loss, gradients = support.loss_and_gradients(support.make_trainer(ours.config), dict(ours.read_weights()), batch)
    expected = support.torch_forward(theirs, batch).loss
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    gradients = export_weights(ours.config, gradients.items())
    assert gradients.keys() == dict(theirs.named_parameters()).keys()
    for key, parameter in theirs.named_parameters():
        assert support.relative_error(gradients[key], parameter.grad.numpy()) < 1e-4, key


@pytest.mark.parametrize("projection", ["relu", "gelu", "gated-silu", "gated-relu"])
def test_other_activations(projection, tmp_path, t5x):
    folder = support.write_random_t5(tmp_path / "model", tied=True, feed_forward_proj=projection)
    support.assert_same_logits(folder, support.torch_model(folder))
    t5x("export model out")
    support.assert_same_logits(folder, support.torch_model("out"))


def test_mt5(tmp_path):
    torch.manual_seed(0)
    config = transformers.MT5Config(vocab_size=384, d_model=40, d_ff=56, d_kv=8, num_heads=3, num_layers=2)
    transformers.MT5ForConditionalGeneration(config).save_pretrained(tmp_path)
    support.assert_same_logits(tmp_path, support.torch_model(tmp_path))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("buckets", "distance"), [(32, 128), (64, 256), (16, 100)])
def test_position_buckets(causal, buckets, distance):
    sizes = dict.fromkeys(["emb_dim", "mlp_dim", "num_heads", "num_encoder_layers", "num_decoder_layers"], 1)
    offsets = np.arange(-1100, 1100)
    expected = T5Attention._relative_position_bucket(torch.tensor(offsets), not causal, buckets, distance)
    config = T5Config(**sizes, num_buckets=buckets, max_distance=distance)
    np.testing.assert_array_equal(position_buckets(offsets, config, causal), expected)


@pytest.mark.parametrize(("optimizer", "decay"), [("adamw", 0.0), ("adamw", 0.3), ("adafactor", 0.0)])
def test_training_follows_the_trainers_optimizer(optimizer, decay, random_byt5):
    steps, batch = 12, support.padded_batch(inputs=30)
    settings = {"optimizer": optimizer, "weight_decay": decay, "learning_rate": 3e-3, "warmup_steps": 3}
    ours, theirs = open_model(str(random_byt5)), support.torch_model(random_byt5)
    trainer = support.make_trainer(ours.config, **settings)
    state = trainer.state_from(ours.read_weights())

    decayed = transformers.Trainer.get_decay_parameter_names(None, theirs)
    groups = [{"params": [p], "weight_decay": decay * (name in decayed)} for name, p in theirs.named_parameters()]
    if optimizer == "adamw":
        reference = torch.optim.AdamW(groups, lr=3e-3)
    else:
        reference = transformers.Adafactor(groups, lr=3e-3, scale_parameter=False, relative_step=False)
    schedule = transformers.get_linear_schedule_with_warmup(reference, 3, steps)

    for step in range(steps):
        rate = learning_rate(Settings.model_construct(**settings), step, steps)
        assert rate == pytest.approx(schedule.get_last_lr()[0])
        state, metrics = trainer.step(state, trainer.put(batch, 0, step), rate)
        expected = support.torch_forward(theirs, batch).loss
        expected.backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        reference.step(), schedule.step(), reference.zero_grad()
        assert float(metrics.loss) == pytest.approx(expected.item(), rel=1e-4)
        assert float(metrics.gradient_norm) == pytest.approx(norm.item(), rel=1e-3)
