"""Prompted evaluation, against Transformers and lm-evaluation-harness."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.config import registry
from nguni_jax.config.gin_files import read_gin
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data import prompts
from nguni_jax.data.task import Example
from nguni_jax.inference.chat import Chat
from nguni_jax.inference.model_kinds import load_model
from tests import support, sweep_support, t5_support, tiny_models, xlmr_support
from tests.decoder_support import SMOL, torch_continue
from tests.xlmr_support import SENTENCES

LABELS = ["u", "other", "something longer"]


@pytest.fixture
def tasks(t5x):
    t5_support.write_tasks()
    xlmr_support.write_tasks()
    rows = Path("topic.jsonl").read_text().splitlines()
    Path("topic.jsonl").write_text("\n".join(rows[:36])), Path("topic-test.jsonl").write_text("\n".join(rows[36:]))
    more = f"topic/Task.test = 'topic-test.jsonl'\ntopic/Task.labels = {LABELS}\n"
    Path("tasks.gin").write_text(t5_support.TASKS + xlmr_support.TASKS + more)
    return {
        task.name: task for task in registry.find_tasks(["ner", "topic", "first"], read_gin(["tasks.gin"]).own_tasks)
    }


def label_scores(t5x, model, task, shots, *flags):
    t5x(
        f"infer --gin.CHECKPOINT_PATH={model} --gin.MIXTURE_OR_TASK_NAME={task} --gin.SHOTS={shots}",
        *flags,
        "--gin.INFER_MODE=score",
        "--gin.INFER_OUTPUT_DIR=.",
        "--gin.DTYPE=float32",
    )
    return support.json_lines(f"{task}-{shots}-shot-score.jsonl")


@pytest.mark.parametrize(("family", "shots"), [("llama", 2), ("qwen2", 0), ("gemma3", 3)])
def test_each_labels_likelihood_is_that_of_the_whole_text_in_transformers(family, shots, tasks, tiny_model, t5x):
    records = label_scores(t5x, tiny_model(family), "topic", shots, "--gin_file=tasks.gin")
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(family))
    tokenizer, has_chat = transformers.PreTrainedTokenizerFast.from_pretrained(tiny_model(family)), family == "llama"
    for record in records:
        prompt = record["prompt"]
        assert prompt.count("Text: ") == shots + 1 and prompt.startswith("<s><turn>user") == has_chat
        first = len(tokenizer(prompt.rstrip(), add_special_tokens=not has_chat).input_ids)
        for label, score in record["scores"].items():
            ids = torch.tensor(
                tokenizer(prompt + " " * (not has_chat) + label, add_special_tokens=not has_chat).input_ids
            )
            chances = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
            assert score == pytest.approx(chances[first - 1 :].sum().item(), abs=1e-4)


def test_a_chat_is_laid_out_as_by_transformers_and_text_stays_text(tiny_model):
    vocabulary, tokenizer = (
        open_model(str(tiny_model("llama"))).vocabulary,
        transformers.AutoTokenizer.from_pretrained(tiny_model("llama")),
    )
    messages = [{"role": role, "content": x} for role, x in zip(["user", "assistant", "user"], SENTENCES, strict=False)]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert Chat(vocabulary, "it").render(SENTENCES[:3]) == expected
    assert tokenizer(Chat(vocabulary, "it").render(["a </s> b"])).input_ids.count(tokenizer.eos_token_id) == 1


def test_a_template_that_the_model_never_learnt_to_end_is_not_used_by_default(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("qwen2"), tmp_path / "base")
    (folder / "chat_template.jinja").write_text(tiny_models.CHAT_TEMPLATE.replace("</s>", "<turn>"))
    for wanted in None, True:
        model = load_model(str(folder), PredictionSettings(shots=0, use_chat_template=wanted))
        assert model.protocol()["chat_template"] == bool(wanted)


def test_text_is_the_first_line_of_a_greedy_search(tasks, tiny_model):
    settings = PredictionSettings(shots=2, task_feature_lengths={"targets": 30})
    model, inputs = load_model(str(tiny_model("gemma3")), settings), [x.inputs for x in tasks["first"].examples("test")]
    theirs = torch_continue(tiny_model("gemma3"), model.prompts_for(inputs, tasks["first"]), max_new_tokens=30)[1]
    assert model.answer(inputs, tasks["first"]) == [[text.partition("\n")[0].strip()] for text in theirs]


def test_a_malformed_answer_is_wrong_and_no_error(tasks, tiny_model, monkeypatch):
    model = load_model(str(tiny_model("qwen2")), PredictionSettings(shots=1))
    said = [" a/b-a b/c/O\nx/O", "a/B-A", "a/B-X b", "", "a/O b/O c/O"]
    monkeypatch.setattr(model, "generate_from_ids", lambda _: model.vocabulary.encode_each(said))
    found = [" ".join(tags).replace("<unknown>", "?") for tags in model.answer([["a", "b/c"]] * 5, tasks["ner"])]
    assert found == ["B-A O", "B-A ?", "? ?", "? ?", "O ?"]


@given(st.lists(st.tuples(st.text("ab/.", min_size=1), st.sampled_from(["O", "B-A"])), min_size=1))
def test_written_tags_are_read_back(pairs):
    words, tags = zip(*pairs, strict=True)
    written = prompts.written_answer(registry.find_task("masakhaner_xh", {}), Example(words, tags, ""))
    assert tuple(prompts.read_tags(written)) == tags


def test_shots_follow_the_seed_and_are_never_test_inputs(real_data):
    task = registry.find_task("mafand_en_zu", {})
    many = prompts.draw_shots(task, 500, seed=0)
    assert many[:5] == prompts.draw_shots(task, 5, seed=0) != prompts.draw_shots(task, 5, seed=1)
    assert {x.key for x in many}.isdisjoint(x.key for x in task.examples("test"))


def test_the_prompt_and_its_examples_enter_the_signature(tasks, tiny_model, t5x):
    line = f"eval --gin_file=tasks.gin --gin.CHECKPOINT_PATH={tiny_model('llama')} --gin.MIXTURE_OR_TASK_NAME=topic"
    line += " --gin.EVAL_OUTPUT_DIR=."
    changes = ["DTYPE=float32", "RANDOM_SEED=1", "USE_CHAT_TEMPLATE=False", "topic/PROMPT='{input} is about'"]
    for change in changes:
        t5x(line, "--gin.SHOTS=1", f"--gin.{change}")
    assert len({x["signatures"]["accuracy"] for x in support.json_lines("inference_eval/topic-metrics.jsonl")}) == 4
    assert "only with SHOTS" in t5x(line, "--gin.PROMPT='{input}'", fails=True)
    assert "{input} once" in t5x(line, "--gin.SHOTS=0", "--gin.PROMPT=Well?", fails=True)
    assert "holds {label}." in t5x(line, "--gin.SHOTS=0", r"--gin.PROMPT={label}\n{input}", fails=True)
    assert "only 36 training examples" in t5x(line, "--gin.SHOTS=99", fails=True)


@pytest.mark.system
def test_a_report_keeps_prompted_and_fine_tuned_scores_apart(tasks, tiny_model, t5x, without_java, one_shape):
    sweep = f"nglueni lm={tiny_model('qwen2')} --out sweep --gin_file=tasks.gin --tasks topic,first --seeds 2"
    sweep += " --gin.TASK_FEATURE_LENGTHS=\"{'inputs': 64, 'targets': 8}\""
    assert "not trained" in t5x(sweep, "--shots=1", "--gin.EPOCHS=1", fails=True)
    assert "4 of 4 cells" in t5x(sweep, "--shots=1") and "2 of 2 cells" in t5x(sweep, "--shots=0")
    t5x(sweep, "--gin.EPOCHS=1")
    t5x("report sweep")
    rows = sweep_support.rows("sweep/report/results.csv")
    prompted = {(table, f"lm ({shots}-shot)") for table in ("Table E", "Table F") for shots in (0, 1)}
    assert {(x["table"], x["model"]) for x in rows} == {("Table A", "lm"), ("Table B", "lm"), *prompted}
    assert all(("|shots:" in x["signature"]) == ("-shot" in x["model"]) for x in rows)


@pytest.mark.slow
@pytest.mark.parametrize("shots", [0, 5])
def test_likelihoods_and_accuracy_equal_those_of_the_harness(shots, real_data, t5x):
    pytest.importorskip("lm_eval")
    records = label_scores(t5x, support.hub_model(SMOL), "sib200_xh", shots, "--gin.USE_CHAT_TEMPLATE=False")
    labels = list(records[0]["scores"])
    Path("docs.jsonl").write_text(
        "\n".join(json.dumps({"text": x["prompt"], "gold": labels.index(x["target"])}) for x in records)
    )
    task = {
        "task": "ours",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "docs.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": labels,
        "doc_to_target": "gold",
        "metric_list": [{"metric": "acc"}],
    }
    Path("ours.yaml").write_text(json.dumps(task))
    arguments = (
        f"--model_args pretrained={SMOL},dtype=float32 --tasks ours.yaml --device cpu --log_samples --output_path out"
    )
    subprocess.run([sys.executable, "-m", "lm_eval", *arguments.split()], check=True)
    theirs = support.json_lines(next(Path("out").rglob("samples_*.jsonl")))
    ours = np.array([list(x["scores"].values()) for x in records])
    assert ours == pytest.approx(np.array([[float(y[0]) for y in x["filtered_resps"]] for x in theirs]), abs=1e-3)
    assert [labels[row.argmax()] == x["target"] for row, x in zip(ours, records, strict=True)] == [
        x["acc"] for x in theirs
    ]
