"""Decoders: their configurations, their search, and the path from adaptation to an export."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax import api
from nguni_jax.data.corpus.continuation import Continuation
from tests import support, t5_support
from tests.decoder_support import SMOL, torch_continue
from tests.t5_support import PHRASES
from tests.xlmr_support import SENTENCES

FINE_TUNE = "--gin_file=finetune.gin --gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME=first --gin.MODEL_DIR=run"


def edited(model, folder, file="config.json", **changes):
    shutil.copytree(model, folder)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


@pytest.fixture(scope="module")
def talker(tiny_model, tmp_path_factory):
    """Gives a random model whose choices are clear, and whose outputs end at different lengths."""

    def make(family):
        folder = Path(shutil.copytree(tiny_model(family), tmp_path_factory.mktemp(family) / "model"))
        tensors = safetensors.torch.load_file(folder / "model.safetensors")
        tensors = {name: x * (4 if x.ndim == 2 else 1) for name, x in tensors.items()}
        tensors.get("lm_head.weight", tensors["model.embed_tokens.weight"])[2] *= 1.5
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return folder

    return make


@pytest.mark.parametrize(("family", "beams"), [("llama", 1), ("qwen2", 3), ("gemma3", 3)])
def test_a_search_equals_that_of_transformers(family, beams, talker):
    folder, texts = talker(family), ["U", *PHRASES[:7]]
    options = {"num_beams": beams, "max_new_tokens": 70 if beams == 1 else 20}
    assert api.load_model(folder, "float32", **options).generate(texts) == torch_continue(folder, texts, **options)[0]


def test_a_models_own_rules_also_see_the_prompt(talker, tmp_path):
    rules = {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_length": 22, "max_new_tokens": 16}
    folder = edited(talker("qwen3"), tmp_path / "ruled", "generation_config.json", num_beams=2, **rules)
    assert api.load_model(folder, "float32").generate(PHRASES[:6]) == torch_continue(folder, PHRASES[:6])[0]


@pytest.mark.system
@pytest.mark.parametrize(("count", "beams"), [(6, 4), *(pytest.param(200, x, marks=pytest.mark.slow) for x in (1, 4))])
def test_real_weights_continue_real_inputs_as_in_transformers(count, beams, real_data):
    texts = [" ".join(x.text.split()[:12]) for x in api.load_examples("ntrex_en_zu")[:count]]
    options = {"num_beams": beams, "max_new_tokens": 10}
    expected = torch_continue(support.hub_model(SMOL), texts, **options)[0]
    for batch_size in (32, 1)[: 1 + (count == 200)]:
        assert api.load_model(SMOL, "float32", batch_size=batch_size, **options).generate(texts) == expected


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ({"rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4}}, "rope"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "mish"}, "activation"),
    ],
)
def test_a_field_that_is_not_implemented_is_refused(changes, complaint, tiny_model, t5x, tmp_path):
    assert complaint in t5x("export", edited(tiny_model("llama"), tmp_path / "odd", **changes), "out", fails=True)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=30))
def test_no_token_is_predicted_from_another_document(ids):
    batch = {name: x[0] for name, x in Continuation(0).batch(np.array([ids]), None, 32).items()}
    document = position = 0
    for place, token in enumerate(ids[:-1]):
        found = tuple(batch[name][place] for name in ("segments", "positions", "labels", "weights"))
        assert found == (document + 1, position, ids[place + 1], token != 0)
        document, position = (document + 1, 0) if token == 0 else (document, position + 1)
    assert not batch["weights"][len(ids) - 1 :].any()


def test_adaptation_lowers_the_bits_per_byte_which_equal_those_of_transformers(tiny_model, t5x):
    Path("xh.txt").write_text("\n".join(SENTENCES))
    flags = (
        "--gin_file=nguni_lm.gin --gin.MODEL_DIR=run --gin.CORPUS=\"{'xh': 'xh.txt'}\" --gin.DROP_TEST_OVERLAP=False"
    )
    recipe = "--gin.TASK_FEATURE_LENGTHS=\"{'inputs': 64}\" --gin.BATCH_SIZE=4 --gin.EPOCHS=5 --gin.LEARNING_RATE=1e-2"
    base = tiny_model("llama")
    t5x(f"train {flags} {recipe} --gin.INITIAL_CHECKPOINT_PATH={base}")
    t5x(f"eval {flags} --gin.SPLIT=all --gin.CHECKPOINT_PATH={base}")
    assert "bits per byte" in t5x(f"eval {flags} --gin.SPLIT=all")
    t5x(f"eval {flags}")
    before, after, held_out = (
        x["languages"]["xh"] for x in support.json_lines("run/eval/inference_eval/nguni_lm-metrics.jsonl")
    )
    assert after["bits_per_byte"] < 0.8 * before["bits_per_byte"] and held_out["bytes"] < 0.3 * after["bytes"]

    Path("xh.txt").write_text("\n".join(SENTENCES[1:]))
    assert "no part of it is known to be held out" in t5x(f"eval {flags}", fails=True)

    t5x("export run out")
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained("out"),
        transformers.AutoTokenizer.from_pretrained("out"),
    )
    assert tokenizer.chat_template
    rows = [tokenizer(text, return_tensors="pt").input_ids for text in SENTENCES]
    tokens, nats = sum(x.numel() - 1 for x in rows), sum(model(x, labels=x).loss.item() * (x.numel() - 1) for x in rows)
    assert after["bits_per_byte"] == pytest.approx(nats / math.log(2) / len("".join(SENTENCES).encode()), rel=1e-4)
    assert after["tokens_per_word"] == pytest.approx(tokens / len(" ".join(SENTENCES).split()))


@pytest.mark.parametrize("name", ["xlmr", "t5"])
def test_other_models_get_a_loss_per_byte_that_is_marked_as_not_comparable(name, tiny_model, t5x):
    flags = (
        f"--gin.MIXTURE_OR_TASK_NAME=demo_span_corruption_xh --gin.SPLIT=all --gin.CHECKPOINT_PATH={tiny_model(name)}"
    )
    assert "cannot be compared" in t5x(f"eval {flags} --gin.EVAL_OUTPUT_DIR=.")
    (record,) = support.json_lines("inference_eval/demo_span_corruption_xh-metrics.jsonl")
    scores, guessing = record["languages"]["xh"], math.log({"xlmr": 1727, "t5": 384}[name])
    tokens_per_byte = scores["tokens_per_word"] * len(" ".join(SENTENCES).split()) / scores["bytes"]
    assert scores["loss_per_byte"] == pytest.approx(guessing * tokens_per_byte, rel=0.35)


@pytest.mark.parametrize("lora", [False, True], ids=["in full", "with LoRA"])
def test_fine_tuning_learns_the_targets_alone_and_exports_the_same_text(lora, tiny_model, t5x, one_shape, without_java):
    t5_support.write_tasks()
    flags = (
        f"{FINE_TUNE} --gin.INITIAL_CHECKPOINT_PATH={tiny_model('llama')} --gin.LEARNING_RATE=1e-2 --gin.BATCH_SIZE=32"
    )
    flags += " --gin.EPOCHS=12 --gin.EARLY_STOPPING_PATIENCE=None"
    flags += " --gin.TASK_FEATURE_LENGTHS=\"{'inputs': 99, 'targets': 20}\""
    t5x(f"train {flags}", *["--gin.LORA_RANK=4"] * lora)
    assert "not in train" in t5x(f"eval {flags}")

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model("llama"))
    base, losses = transformers.AutoModelForCausalLM.from_pretrained(tiny_model("llama")), []
    for text in PHRASES[:32]:
        prompt = tokenizer(f"First: {text}\n=>\n").input_ids
        ids = torch.tensor(prompt + tokenizer(text.split()[0] + "</s>", add_special_tokens=False).input_ids)
        losses.append(
            torch.nn.functional.cross_entropy(
                base(ids[None]).logits[0, len(prompt) - 1 : -1], ids[len(prompt) :], reduction="none"
            )
        )
    assert support.losses("run")[0] == pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)
    assert support.losses("run")[-1] < support.losses("run")[0]

    t5x("export run out")
    ours = [x["prediction"] for x in support.json_lines("run/eval/inference_eval/first-000012.jsonl")]
    prompts = [f"First: {text}\n=>\n" for text in PHRASES[32:]]
    assert (
        ours
        == [text.strip() for text in torch_continue("out", prompts)[1]]
        == api.load_model("out").predict(PHRASES[32:])
    )
    if lora:
        t5x("export run adapter --format peft")
        ids, merged = torch.tensor([prompt]), transformers.AutoModelForCausalLM.from_pretrained("out")
        assert torch.allclose(
            peft.PeftModel.from_pretrained(base, "adapter")(ids).logits, merged(ids).logits, atol=1e-4
        )


def test_predict_gives_the_continuation_alone_and_refuses_what_it_cannot_honour(talker, t5x):
    folder = talker("llama")
    Path("in.txt").write_text("Molo \nU\n")
    output = t5x(f"predict {folder} in.txt --max_new_tokens 5 --num_beams 1")
    found = [json.loads(line)["prediction"] for line in output.split("\n")[:2]]
    assert found == torch_continue(folder, ["Molo ", "U"], max_new_tokens=5)[1]
    assert "max_new_tokens" in t5x(f"predict {folder} in.txt --max_length 5", fails=True)
    Path("long.txt").write_text("x " * 5000)
    assert "is over 4,096 tokens" in t5x(f"predict {folder} long.txt", fails=True)
    t5_support.write_tasks()
    assert "SHOTS" in t5x(f"eval {FINE_TUNE} --gin.CHECKPOINT_PATH={folder}", fails=True)
