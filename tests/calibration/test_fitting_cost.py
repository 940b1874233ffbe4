"""Where rows are plentiful, `fit` makes fewer learning-curve copies and fewer distance folds."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._novelty.remoteness import _cross_fit_centroids, _fewest_lossless_folds
from sklearn_wuq._utils.points import _order_within

BOOSTER = HistGradientBoostingClassifier(max_iter=3)


@pytest.mark.parametrize(
    ("model", "n_rows", "share", "n_copies"),
    [
        (BOOSTER, 2000, 0.5, 3),
        (BOOSTER, 4800, 0.5, 2),
        (BOOSTER, 8800, 0.5, 1),
        (BOOSTER, 8800, 0.02, 3),
        (LogisticRegression(), 8800, 0.5, 3),
    ],
)
def test_only_a_booster_with_many_rows_of_each_class_gets_fewer_copies(
    model, n_rows, share, n_copies, monkeypatch
):
    sizes, fit = [], type(model).fit

    def counted(self, X, y):
        sizes.append(len(y))
        return fit(self, X, y)

    monkeypatch.setattr(type(model), "fit", counted)
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    wrapper = UncertaintyClassifier(model, novelty=None, random_state=0)
    wrapper.fit(X, X[:, 0] < np.quantile(X[:, 0], share))
    assert sizes.count(n_rows // 8) == n_copies
    assert wrapper.audit_.curve.sizes[0] == n_rows // 8


@pytest.mark.parametrize(
    ("sizes", "per_group", "n_folds"),
    [
        ([2000, 2000], 1, 2),
        ([1500, 5000], 1, 3),
        ([1000, 5000], 1, None),
        ([5000, 0], 1, None),
        ([2000, 2000], 2, None),
    ],
)
def test_folds_are_fewer_only_if_each_class_keeps_960_independent_rows(sizes, per_group, n_folds):
    known = np.repeat([0, 1], sizes)
    assert _fewest_lossless_folds(known, np.arange(len(known)) // per_group, 2) == n_folds


def test_held_out_distances_from_two_folds_are_like_those_of_new_rows():
    rng = np.random.RandomState(0)
    points, new = rng.normal(size=(2, 4000, 20)) / np.sqrt(20)
    known, ones = np.arange(4000) % 2, np.ones(4000)
    labels = RowLabels(np.arange(4000), np.eye(3)[known], ones, ones, np.arange(4000))
    centroids, held_out = _cross_fit_centroids(points, known, known, labels, 2, rng)
    assert held_out.mean() == pytest.approx(centroids.distances(new, known).mean(), abs=0.02)


def test_runs_are_sorted_stably_at_any_scale_whatever_the_rounding():
    rng = np.random.default_rng(0)
    keys, runs = rng.integers(-3, 4, 90), np.repeat([0, 1, 2], 30)
    blurred = (keys + 1e-14 * rng.normal(size=90)) * np.array([1e-12, 1, 1e9])[runs]
    np.testing.assert_array_equal(
        _order_within(np.array([0, 30, 60]), blurred), np.lexsort([keys, runs])
    )
