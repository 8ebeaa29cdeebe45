"""The baseline of character n-grams."""

import pytest

from tests import sweep_support, xlmr_support


def test_it_learns_tags_and_labels_that_follow_from_letters_and_is_never_the_default_baseline(
    t5x, random_xlmr, one_shape
):
    xlmr_support.write_tasks()
    assert "4 of 4 cells" in t5x(
        f"nglueni ngrams {random_xlmr} --out out --gin_file=tasks.gin --tasks ner,topic --seeds 1", "--gin.EPOCHS=1"
    )
    assert "ngrams is not tested against xlmr" in t5x("report out")
    rows = [
        x for x in sweep_support.rows("out/report/results.csv") if (x["model"], x["metric"]) == ("ngrams", "accuracy")
    ]
    assert [float(x["mean"]) > 97 for x in rows] == [True, True]


@pytest.mark.system
def test_it_scores_as_a_crf_does_on_real_chunks(real_data, t5x):
    t5x("nglueni ngrams --out out --tasks nchlt_pc_ss")
    t5x("report out")
    (row,) = (
        x
        for x in sweep_support.rows("out/report/results.csv")
        if (x["model"], x["metric"]) == ("ngrams", "f1_weighted")
    )
    assert float(row["mean"]) > 84.2
