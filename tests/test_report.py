"""`t5x report`: its figures are right, and users' text stays text in every format."""

import html
import json
import re
import shutil
import subprocess
import types
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from nguni_jax.catalogue import paper
from nguni_jax.catalogue.published import Published
from nguni_jax.platform import markup
from nguni_jax.report.figures import charts
from nguni_jax.sweep.records import Plan
from tests import support, sweep_support, t5_support, xlmr_support

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("one_shape", "without_java")]

ODD = "=1+1 <script>document.title='x'</script> a&b_c|d $\\frac$ [ṱ]"


@pytest.fixture(scope="module")
def swept(tmp_path_factory, random_xlmr, random_byt5):
    folder = tmp_path_factory.mktemp("sweep")
    t5_support.write_tasks(folder), xlmr_support.write_tasks(folder)
    (folder / "tasks.gin").write_text(t5_support.TASKS + xlmr_support.TASKS)
    tests = [{"source": ODD, "target": ODD}, {"source": t5_support.PHRASES[0], "target": "Molo"}]
    (folder / "last-test.jsonl").write_text("\n".join(map(json.dumps, tests)))
    models = [random_xlmr, f"{ODD}={sweep_support.perturbed(random_xlmr, folder / 'odd')}", random_byt5]
    models.append(sweep_support.perturbed(random_byt5, folder / "_other"))
    flags = (
        "--out out --gin_file=tasks.gin --tasks ner,topic,last --seeds 2 --gin.BATCH_SIZE=8 --gin.LEARNING_RATE=1e-2"
    )
    support.command_here(f"nglueni {flags}", *models, *sweep_support.SHORT, cwd=folder)
    return folder


@pytest.fixture
def sweep(swept, t5x):
    shutil.copytree(swept, ".", dirs_exist_ok=True)
    return Path("out")


def test_every_number_can_be_recomputed(sweep, t5x):
    shown = t5x("report out")
    sweep_support.assert_recomputable(sweep, t5x, "--gin_file=tasks.gin")
    rows = sweep_support.rows("out/report/results.csv")
    first = next(row for row in rows if row["metric"] == "f1_micro")
    assert any(row["p_value"] for row in rows)
    assert f"{float(first['mean']):.2f} ± {float(first['deviation']):.2f} (2)" in shown
    assert all(words in shown for words in (ODD, "without 1 leaked", "EPOCHS = 3 in place of 20"))
    assert f"'{ODD}" in {row["model"] for row in rows}
    assert not any(str(Path.cwd().parent).encode() in path.read_bytes() for path in Path("out/report").iterdir())


def test_own_tasks_are_quoted_only_on_request(sweep, t5x):
    def is_published(text):
        return any(text.encode() in path.read_bytes() for path in Path("out/report").iterdir())

    t5x("report out")
    assert not is_published(xlmr_support.SENTENCES[0])
    t5x("report out --quote_own_tasks")
    assert is_published(xlmr_support.SENTENCES[0])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda plan: None, None),
        (lambda plan: plan.settings.update(LEARNING_RATE=1e-3), "the runs differ in LEARNING_RATE"),
        (lambda plan: setattr(plan, "training_digest", "other"), "the runs differ in the training data"),
        (lambda plan: plan.seeds.pop(), "one seed cannot show how much runs vary"),
    ],
)
def test_a_star_needs_one_recipe_and_several_seeds(change, reason, sweep, t5x):
    for cell in sweep.glob("models/*/topic/*/seed-*"):
        is_baseline = cell.parts[2] == "xlmr"
        sweep_support.rewrite_predictions(cell, "topic", (lambda _: "u") if is_baseline else lambda x: x["target"])
    plan = Plan.read(path := sweep / "models/xlmr/topic/plan.json")
    change(plan)
    plan.write(path)
    shown = t5x("report out")
    p_values = [row["p_value"] for row in sweep_support.rows("out/report/results.csv") if row["task"] == "topic"]
    assert ("100.00 ± 0.00 (2)*" in shown, any(p_values)) == (not reason, not reason)
    assert not reason or f"on topic, since {reason}." in " ".join(shown.split())


def test_the_mean_says_which_tasks_it_leaves_out(sweep, t5x, monkeypatch):
    monkeypatch.setitem(paper.PUBLISHED, ("ner", "ner", "f1_micro"), {"Theirs": Published("50.0", "")})
    t5x("report out")
    page = html.unescape(Path("out/report/index.html").read_text())
    assert "Mean of the paper's tasks (1)" in page
    assert "The first column leaves out topic" in page


@pytest.fixture
def page(sweep, monkeypatch, without_java):
    monkeypatch.setenv("PATH", without_java)
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page()


def test_the_page_in_a_browser(sweep, t5x, page, monkeypatch):
    monkeypatch.setenv("PATH", "")
    sweep_support.rewrite_predictions(next(sweep.glob("models/byt5/last/*/seed-0")), "last", lambda _: ODD + " wrong")
    t5x("report out --quote_own_tasks")
    events = []
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: events.append(request.url))
    page.goto(address := (sweep / "report/index.html").resolve().as_uri())
    board = page.locator(".sortable").first

    def column(number):
        return board.locator(f"tbody td:nth-child({number})").all_inner_texts()

    assert column(2) == sorted(column(2), key=lambda x: float(x.rstrip("†")), reverse=True)
    best_first = column(1)
    board.get_by_role("button", name="Mean").click()
    assert column(1) == best_first[::-1]
    board.get_by_role("button", name="Model").click()
    assert column(1) == ["_other", ODD, "byt5", "xlmr"]
    examples = [x.locator("dd").all_text_contents()[:3] for x in page.locator("dl.example").all()]
    assert [ODD, ODD, ODD + " wrong"] in examples
    assert (page.title(), page.locator("script").count(), events) == ("NGLUEni results", 1, [address])
    assert "wrong" in page.locator("dd .wrong").all_text_contents()
    assert "Unseen in train" in page.locator("#errors td").all_text_contents()


@pytest.fixture(params=["every kind of task", "the paper's columns"])
def full_page(request, sweep, t5x, page, monkeypatch):
    """Opens a report, with all of its details."""
    monkeypatch.setenv("PATH", "")
    if request.param == "the paper's columns":
        sweep = Path(shutil.copytree(support.ROOT / "tests/stored/sweep_format_1", "old"))
    t5x("report --quote_own_tasks", sweep)
    page.goto((sweep / "report/index.html").resolve().as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    return page


def test_a4_loses_no_column(full_page):
    shown = "[...document.querySelectorAll('td.number')].filter(x => x.checkVisibility())"
    on_screen = full_page.evaluate(f"{shown}.map(x => x.textContent).sort()")
    full_page.emulate_media(media="print")
    full_page.set_viewport_size({"width": 680, "height": 1000})  # A4 less margins of 15 mm.
    assert full_page.evaluate(f"{shown}.map(x => x.textContent).sort()") == on_screen
    assert full_page.evaluate(f"Math.max(...{shown}.map(x => x.getBoundingClientRect().right))") <= 680
    assert full_page.evaluate("document.documentElement.scrollWidth") <= 680


def test_on_a_phone_the_names_stay_beside_their_scores(full_page):
    full_page.set_viewport_size({"width": 390, "height": 800})
    full_page.evaluate("document.querySelectorAll('.scroll').forEach(x => x.scrollLeft = 10000)")
    assert full_page.evaluate("document.documentElement.scrollWidth") <= 390
    rows = full_page.evaluate(
        """[...document.querySelectorAll(':is(#leaderboard, #tables) .scroll tbody tr')].map(row =>
            [row.firstElementChild, row.lastElementChild].map(x => x.getBoundingClientRect().toJSON()))"""
    )
    assert rows and all(
        0 <= name["left"] < name["right"] - 1 <= last["left"] < last["right"] <= 390 for name, last in rows
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(sweep, t5x, monkeypatch, without_java):
    monkeypatch.setenv("PATH", without_java)
    t5x("report out")
    subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd="out/report", check=True, capture_output=True)
    assert r"\textless{}script\textgreater{}" in Path("out/report/table-a.tex").read_text()
    t5x("report out")
    assert Path("out/report/report.pdf").exists()


@given(st.text("ab <>&_|*`\\[]#~$!()=;/", min_size=1).filter(str.strip))
def test_markdown_cells_stay_text(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markup.markdown_table(["x"], [[text]]))
    _, cell = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", " ".join(text.split()))]


def test_a_model_card_gets_the_results_of_its_own_weights(sweep, t5x):
    t5x("export odd card --results out")
    t5x("report out")
    ours = next(line for line in Path("card/README.md").read_text().splitlines() if "micro F1 |" in line)
    everyones = next(line for line in Path("out/report/report.md").read_text().splitlines() if "micro F1 |" in line)
    assert ours.split("|")[4] == everyones.split("|")[5].replace("\\*", "")
    assert "<script>" not in Path("card/README.md").read_text()
    sweep_support.perturbed("odd", Path("third"))
    assert "holds no results for the weights" in t5x("export third other --results out", fails=True)


def test_the_published_figures_are_the_papers():
    source = support.DATA.parent / "paper.txt"
    if not source.exists():
        pytest.skip("the paper's text is not beside NGUNI_DATA_DIR")
    paragraphs = source.read_text().split("\n\n")
    for table in paper.TABLES:
        printed = paragraphs[next(n for n, text in enumerate(paragraphs) if text.startswith(f"{table.name}:")) - 1]
        by_task = [
            [paper.PUBLISHED[x.training, x.task, x.metric] for x in table.rows if x.task == row.task]
            for row in table.ranked_rows
        ]
        if table.name == "Table 6":  # It lists each direction beside its reverse.
            by_task = [by_task[n] for n in (0, 1, 2, 3, 5, 4, 7, 6, 8)]
        order = -1 if table.name in ("Table 5", "Table 6") else 1  # These put BLEU first.
        ours = [
            x for metrics in by_task for model in metrics[0] for metric in metrics[::order] for x in metric[model] if x
        ]
        assert ours == re.findall(r"\d+\.\d+", printed)
        models = dict.fromkeys(re.findall(r"[\w-]+-(?:base|large)", printed.replace(" -", "-")))
        assert list(models) == list(by_task[0][0])
    assert len(paper.PUBLISHED) == sum(len(table.rows) for table in paper.TABLES)


def test_a_sweep_of_format_1_gives_the_papers_tables_and_figures(t5x):
    shutil.copytree(support.ROOT / "tests/stored/sweep_format_1", "old")
    shown = t5x("report old")
    assert all(
        words in shown for words in ("Table 6", "first reference only", "47.63", "trained only on autshumato_en_zu")
    )
    assert "second is not tested against first, since one seed" in shown
    stored = json.loads(next(Path("old").glob("models/first/*/*/seed-0/result.json")).read_text())
    reported = {row["metric"]: float(row["score"]) for row in sweep_support.rows("old/report/runs.csv")[:8]}
    assert reported == pytest.approx(stored["attempts"][0]["tests"]["autshumato_en_zu"]["scores"])
    assert "second" not in t5x("report old --model first")


def test_figure_1_of_the_papers_own_tables_says_what_the_paper_says():
    """Its text: phrase chunking sees the largest average gain."""
    results = types.SimpleNamespace(
        tables=[paper.TABLE_2],
        baseline_for=lambda rows: ODD,
        names=lambda rows: [ODD],
        summary=lambda *_: None,
        trainings_for=lambda *_: {},
        tests_for=lambda *_: [],
    )
    (chart,) = charts(results)
    ours, over_xlmr, _ = chart.series
    assert ours.gains == [None] * 4
    assert max(zip(over_xlmr.gains, chart.groups, strict=True)) == (pytest.approx(3.05, abs=0.01), "Chunking")
    assert chart.render("svg").startswith(b"<?xml")
