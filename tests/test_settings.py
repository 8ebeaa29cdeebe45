import pytest

from nguni_jax.cli.gin_flags import rewrite
from nguni_jax.config.gin_files import load_settings
from nguni_jax.config.inference_settings import MACROS
from nguni_jax.models.network import Network
from nguni_jax.models.t5.config import T5Config
from tests import support


def with_flags(*flags, files=("nguni_byt5.gin",)):
    return load_settings(files, [flag.removeprefix("--gin_bindings=") for flag in rewrite(flags)])


def test_the_preset_is_the_papers_recipe():
    settings = with_flags()
    assert settings.initial_checkpoint_path == "google/byt5-large"
    assert (settings.train_steps_relative, settings.warmup_steps) == (10_000, 5_000)
    assert (settings.learning_rate, settings.batch_size) == (1e-4, 1024)
    assert settings.task_feature_lengths == {"inputs": 1024, "targets": 189}


@pytest.mark.parametrize(
    ("size", "published"), [("small", 300e6), ("base", 582e6), ("large", 1.23e9), ("xl", 3.74e9), ("xxl", 12.9e9)]
)
def test_sizes_have_the_published_parameter_counts(size, published):
    settings = with_flags(files=["nguni_byt5.gin", f"byt5/{size}.gin"])
    assert settings.initial_checkpoint_path is None
    assert Network(T5Config(**settings.architecture)).parameter_count == pytest.approx(published, rel=3e-3)


@pytest.mark.parametrize("path", ["runs/a", "2027", "1e-4", "my runs/a#1", "it's", "True"])
def test_a_path_works_with_or_without_inner_quotes(path):
    for flags in [f"--gin.MODEL_DIR={path}"], [f'--gin.MODEL_DIR="{path}"'], ["--gin.MODEL_DIR", path]:
        assert with_flags(*flags).model_dir == path


def test_a_users_file_can_include_and_refer_and_be_saved_on_windows(tmp_path):
    (tmp_path / "shared.gin").write_text("RATE = 3e-4\nBATCH_SIZE = 8\n")
    text = "\ufeffinclude 'nguni_byt5.gin'\r\ninclude 'shared.gin'\r\nLEARNING_RATE = %RATE\r\nEPOCHS = 2\r\n"
    (tmp_path / "mine.gin").write_bytes(text.encode())
    for settings in load_settings([str(tmp_path / "mine.gin")]), load_settings(["mine.gin"], [], [str(tmp_path)]):
        assert (settings.learning_rate, settings.batch_size) == (3e-4, 8)
        assert (settings.epochs, settings.train_steps_relative) == (2, None)


def test_the_xlmr_preset_is_the_papers_recipe():
    settings = with_flags(files=["nguni_xlmr.gin"])
    assert (settings.train_steps_relative, settings.warmup_steps, settings.learning_rate) == (600_000, 0, 5e-5)
    assert (settings.batch_size, settings.initial_checkpoint_path) == (80, "FacebookAI/xlm-roberta-large")


@pytest.mark.parametrize(
    ("task", "rate", "length"),
    [("nchlt_pc_ss", 5e-5, 512), ("antc_zu", 2e-5, 512), ("masakhanews_topic_xh", 2e-5, 256)],
)
def test_finetune_picks_the_tasks_recipe_and_gives_way_to_flags(task, rate, length):
    flags = f"--gin.MIXTURE_OR_TASK_NAME={task}", "--gin.MODEL_DIR=a"
    settings = with_flags(*flags, files=["finetune.gin"])
    assert (settings.learning_rate, settings.task_feature_lengths) == (rate, {"inputs": length})
    assert (settings.epochs, settings.batch_size, settings.warmup_steps) == (20, 32, 0)
    assert with_flags(*flags, "--gin.LEARNING_RATE=0.5", files=["finetune.gin"]).learning_rate == 0.5
    scoped = f"--gin.{task}/BATCH_SIZE=128"
    assert with_flags(*flags, scoped, files=["finetune.gin"]).batch_size == 128
    assert with_flags(*flags, scoped, "--gin.BATCH_SIZE=32", files=["finetune.gin"]).batch_size == 32


def test_the_length_set_last_wins(tmp_path):
    (tmp_path / "mine.gin").write_text("include 'demo.gin'\nEPOCHS = 50\n")
    assert (
        with_flags("--gin.TRAIN_STEPS_RELATIVE=2", files=[str(tmp_path / "mine.gin")]).last_step(0, lambda: 1000) == 2
    )


def test_the_saved_configuration_repeats_the_run(tmp_path):
    settings = with_flags("--gin.CORPUS={'xh': ['a é.txt', \"b's\"]}", files=["demo.gin"])
    (tmp_path / "config.gin").write_text(settings.as_gin())
    assert load_settings([str(tmp_path / "config.gin")]) == settings


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gin.LEARNING_RAT=1", "no macro LEARNING_RAT. Did you mean LEARNING_RATE?"),
        ("--gin.batch_size=1", "Did you mean BATCH_SIZE?"),
        ("--gin.network.T5Config.num_head=1", "Did you mean num_heads?"),
        ("--gin.network.T5Config.num_heads=0", "network.T5Config.num_heads cannot take 0"),
        ("--gin.BATCH_SIZE=many", "BATCH_SIZE cannot take 'many'"),
        ("--gin.BATCH_SIZE=%MISSING", "%MISSING is used but never set"),
        ("--gin.BATCH_SIZE=%gin.REQUIRED", "BATCH_SIZE is not set"),
        ("--gin.DTYPE=float16", "'bfloat16' or 'float32'"),
        ("--gin.CORPUS=text.txt", "An example: --gin.CORPUS="),
        ("--gin.CORPUS={xh:a.txt}", "quote each string"),
        ("--gin.TASK_FEATURE_LENGTHS={'targets':9}", "TASK_FEATURE_LENGTHS cannot take"),
        ("--gin.MIXTURE_OR_TASK_NAME=nguni_span", "Did you mean nguni_span_corruption?"),
        ("--gin.trainer.Trainer.x=1", "trainer.Trainer"),
        ("--gin_file=nguni-byt5.gin", "Did you mean nguni_byt5.gin?"),
    ],
)
def test_a_mistake_gets_one_message(flag, message, t5x):
    output = t5x("train --gin_file=demo.gin", flag, fails=True)
    assert message in output
    assert len(output.splitlines()) == 1


def test_every_macro_is_documented():
    manual = "".join((support.ROOT / "docs" / name).read_text() for name in ("settings.md", "t5x.md"))
    assert [macro for macro in MACROS if f"`{macro}`" not in manual] == []
