import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn.metrics import precision_score
from sklearn.naive_bayes import GaussianNB

from sklearn_wuq import RejectionClassifier
from sklearn_wuq.metrics import rejection_report

rng = np.random.default_rng(0)
TRUTH = rng.integers(3, size=400)
SAID = np.where(rng.random(400) < 0.6, TRUTH, rng.integers(-1, 3, size=400))
REGION = rng.choice(np.array(["north", "south", None]), size=400)


@pytest.mark.parametrize("marker", ["auto", "refer", None, np.nan])
def test_the_report_counts_weights(marker):
    said = [1, -2 if marker == "auto" else marker, -1, -1, 3]
    weights = [1, 2, 3, 4, 2]
    report = rejection_report([1, 1, 1, -1, -1], said, reject_label=marker, sample_weight=weights)
    assert list(report.classes) == [-1, 1, 3]
    assert_allclose(report.confusion, [[4, 0, 2, 0], [3, 1, 0, 2], [0, 0, 0, 0]])
    assert_allclose(report.coverage, [1, 4 / 6, np.nan])
    assert_allclose(report.error, [2 / 6, 3 / 4, np.nan])
    assert (report.overall_coverage, report.overall_error) == (10 / 12, 0.5)


def test_each_segment_has_its_rates_and_exact_intervals():
    report = rejection_report(TRUTH, SAID, by=REGION)
    assert list(report.segments) == ["north", "south", None]
    for name, part in report.segments.items():
        truth, said = TRUTH[name == REGION], SAID[name == REGION]
        assert_allclose(part.precision, precision_score(truth, said, labels=range(3), average=None))
        for rate, events in {
            "coverage": said[truth == 1] != -1,
            "error": said[(truth == 1) & (said != -1)] != 1,
            "precision": truth[said == 1] == 1,
            "recall": np.isin(said[truth == 1], [1, -1]),
        }.items():
            assert getattr(part, rate)[1] == pytest.approx(events.mean())
            expected = binomtest(events.sum(), len(events)).proportion_ci(0.8)
            assert_allclose(part.interval(rate, 0.8)[1], expected)


def test_the_table_and_the_frame_hold_the_same_figures():
    report = rejection_report(TRUTH, SAID, by=pl.DataFrame({"a": list(REGION), "b": TRUTH > 0}))
    frame, lines = report.to_frame(), str(report).splitlines()
    assert lines.pop() == "Recall counts a rejected row as caught."
    assert len(frame) == len(lines) - 1 == 7 * 4
    assert frame["error"].iloc[-1] == report.overall_error
    assert f"{report.overall_error:.1%} ({100 * frame['error_low'].iloc[-1]:.1f} to" in lines[-1]
    assert "(missing), True" in str(report)
    is_total = frame["class"] == "(all)"
    assert frame["recall_low"][~is_total].isna().sum() == 3 * 3  # The classes that a segment lacks.
    assert frame["recall"][is_total].isna().all()
    assert lines[-1].endswith(" -")


def test_many_classes_print_without_the_confusion_matrix():
    lines = str(rejection_report(range(30), [-1, *range(1, 30)])).splitlines()
    assert lines[1].split() == ["0", "0.0%", "-", "1"]
    assert max(map(len, lines)) < 80


def test_intervals_ignore_the_scale_of_weights_and_widen_if_they_are_uneven():
    plain = rejection_report(TRUTH, SAID).interval("error")
    assert_allclose(rejection_report(TRUTH, SAID, sample_weight=1e-3).interval("error"), plain)
    uneven = rejection_report(TRUTH, SAID, sample_weight=np.arange(400) % 4 == 0).interval("error")
    assert_allclose(uneven, rejection_report(TRUTH[::4], SAID[::4]).interval("error"))


@pytest.mark.parametrize(
    ("by", "message"), [("region", r"by=X\[column\]"), (pd.Series(REGION[:5]), "400 rows")]
)
def test_bad_segments_are_refused(by, message):
    with pytest.raises(ValueError, match=message):
        rejection_report(TRUTH, SAID, by=by)


@pytest.mark.parametrize(("heavy_errs", "light_errs"), [(0.4, 0.01), (0.05, 0.05), (0.0, 0.2)])
def test_weighted_intervals_hold_wherever_the_heavy_rows_fall(heavy_errs, light_errs):
    rng, held = np.random.default_rng(1), []
    truth = (0.03 * 20 * heavy_errs + 0.97 * light_errs) / (0.03 * 20 + 0.97)
    for _ in range(200):
        y = rng.random(500) < 0.03
        said = y ^ (rng.random(500) < np.where(y, heavy_errs, light_errs))
        low, high = rejection_report(y, said, sample_weight=1 + 19 * y).interval("error")[-1]
        held.append(low <= truth <= high)
    assert np.mean(held) >= 0.87


@pytest.mark.parametrize(
    ("truth", "said", "marker"),
    [
        ([1, 1, 1], [1, -1, -2], -2),
        ([1, 1, 1], [1, -1, 1], -2),
        ([0, 1, 1], [-1, 1, -2], -2),
        (["granted"] * 3, ["granted", "rejected", "rejected_"], "rejected_"),
    ],
)
def test_a_class_that_looks_like_the_marker_is_not_guessed_at(truth, said, marker):
    with pytest.raises(ValueError, match="reject_label_"):
        rejection_report(truth, said)
    report = rejection_report(truth, said, reject_label=marker)
    assert report.overall_error == 1 / (3 - said.count(marker))


def test_swapped_arguments_are_refused_with_the_right_order():
    X = SAID[:, None].astype(float)
    decision = RejectionClassifier(GaussianNB(), threshold=0.3).fit(X, TRUTH).decide(X)
    with pytest.raises(ValueError, match=r"come first: rejection_report\(y, model.decide"):
        rejection_report(decision, TRUTH)
