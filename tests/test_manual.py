"""The commands of the README and the guide run as they stand, but with tiny models and short runs."""

import gzip
import re
from pathlib import Path

import pytest

from nguni_jax import api
from tests import support

SHORTER = {
    "train": "--gin.INITIAL_CHECKPOINT_PATH={model} --gin.TRAIN_STEPS=2 --gin.BATCH_SIZE=4 --gin.EVAL_PERIOD=0",
    "nglueni": "--tasks masakhapos_zu --seeds 1 --gin.TRAIN_STEPS=2 --gin.MAX_TRAIN_EXAMPLES=32 --gin.BATCH_SIZE=128",
    "data audit": "--gin.INITIAL_CHECKPOINT_PATH={model}",
    "data fetch": "masakhapos_zu",
    "plan": "--gin.INITIAL_CHECKPOINT_PATH={model}",
}


def blocks(page, language):
    return [
        code
        for kind, code in re.findall(r"```(\w*)\n(.*?)```", (support.ROOT / page).read_text(), re.DOTALL)
        if kind == language
    ]


@pytest.mark.system
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_commands_run(page, real_data, random_xlmr, t5x, one_shape):
    Path("text/zu").mkdir(parents=True)
    Path("text/xh.txt").write_text("".join(f"umugca wesi {n}\n" for n in range(300)))
    Path("text/zu/a.jsonl.gz").write_bytes(
        gzip.compress("".join(f'{{"text": "umugqa {n}"}}\n' for n in range(300)).encode())
    )
    Path("mine.gin").write_text("".join(blocks("docs/guide.md", "")[:1]))
    commands = [
        x.removeprefix("t5x ") for code in blocks(page, "sh") for x in code.splitlines() if x.startswith("t5x ")
    ]
    for command in commands:
        line = re.sub(r"--push_to_hub \S+", "", command.replace("FacebookAI/xlm-roberta-large", str(random_xlmr)))
        line += " " + next((flags for start, flags in SHORTER.items() if line.startswith(start)), "").format(
            model=random_xlmr
        )
        support.command(line) if "--target" in line else t5x(line)  # A target sets the number of devices.
    assert "## Results" in Path("my-xlmr/README.md").read_text()
    assert "ngrams" in Path("sweep/report/index.html").read_text()


@pytest.mark.system
def test_the_readmes_python_runs(real_data, random_xlmr, t5x, one_shape, monkeypatch):
    train = api.train
    monkeypatch.setattr(
        api, "train", lambda *x, **y: train(*x, **y, initial_checkpoint_path=random_xlmr, train_steps=2)
    )
    exec("".join(blocks("README.md", "python")), names := {})
    assert names["run"]["finished"] and 0 <= names["scores"]["f1_micro"] <= 100 and len(names["entities"]) == 1
    assert Path("siswati-ner/model.safetensors").exists()


def test_every_link_leads_somewhere():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", x).lower().replace(" ", "-")
            for x in re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
        }

    for page in [support.ROOT / "README.md", *support.ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {file}#{anchor}"
