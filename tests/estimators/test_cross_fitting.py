"""Out-of-fold uncertainty, from `cross_val_uncertainty` and `UncertaintyTransformer`."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import UncertaintyClassifier, UncertaintyTransformer, cross_val_uncertainty
from sklearn_wuq.inspection import find_label_issues
from tests.helpers import classes_data, forest, mixed_frame, unaudited

X, y = classes_data(150)
BAYES = UncertaintyClassifier(GaussianNB(), random_state=0)
KINDS = ["total", "aleatoric", "epistemic"]


def test_values_are_out_of_fold_and_in_row_order():
    cv, weights = KFold(3, shuffle=True, random_state=0), np.arange(150) % 3 + 1
    tree, expected = DecisionTreeClassifier(max_depth=3, random_state=0), np.empty((3, 150))
    for train, test in cv.split(X):
        model = UncertaintyClassifier(tree).fit(X[train], y[train], sample_weight=weights[train])
        expected[:, test] = model.predict_uncertainty(X[test])
    found = cross_val_uncertainty(tree, X, y, cv=cv, n_jobs=2, params={"sample_weight": weights})
    assert_allclose(found, expected)


@pytest.mark.parametrize("groups", [None, np.arange(900) // 6])
def test_copies_of_a_row_stay_in_one_fold(groups):
    """Within one fold, the six nearest neighbours would be a row's own copies, and all agree."""
    copies, model = (X.repeat(6, axis=0), y.repeat(6)), unaudited(KNeighborsClassifier(7))
    found = cross_val_uncertainty(model, *copies, groups=groups).total.reshape(150, 6)
    assert (found == found[:, :1]).all()
    assert len(set(found.round(9).ravel())) == 2


def test_a_fold_may_lack_a_class():
    labels = np.r_[-1, y[1:]]
    columns = UncertaintyTransformer(forest(10), include_proba=True).fit_transform(X, labels)
    assert columns[0, 3] == 0
    assert_allclose(columns[:, 3:].sum(axis=1), 1)
    assert_allclose(columns[:, :3].T, cross_val_uncertainty(forest(10), X, labels))


def test_repeated_splits_give_the_mean_of_their_repeats():
    splits = list(RepeatedKFold(n_splits=2, n_repeats=2, random_state=0).split(X))
    repeats = [cross_val_uncertainty(BAYES, X, y, cv=cv) for cv in (splits[:2], splits[2:])]
    assert_allclose(cross_val_uncertainty(BAYES, X, y, cv=splits), np.mean(repeats, axis=0))
    with pytest.raises(ValueError, match="tests no rows"):
        cross_val_uncertainty(BAYES, X, y, cv=[])


def test_rows_in_time_order_learn_nothing_from_later_ones():
    cv = TimeSeriesSplit(2)
    found = np.transpose(cross_val_uncertainty(BAYES, X, y, cv=cv))
    assert np.isnan(found[:50]).all()
    earliest = clone(BAYES).fit(X[:50], y[:50])
    assert_allclose(found[50:100].T, earliest.predict_uncertainty(X[50:100]))

    transformer = UncertaintyTransformer(BAYES, cv=cv, include_proba=True)
    columns = transformer.fit_transform(X, y)
    assert_allclose(columns[:50], [[2 / 3, 0, 2 / 3, 1 / 3, 1 / 3, 1 / 3]] * 50, atol=1e-12)
    assert_allclose(columns[50:, :3], found[50:])
    assert_allclose(transformer.fit_transform(X, np.r_[y[:50], y[:49:-1]])[:100], columns[:100])


def test_training_labels_do_not_leak_downstream():
    noise = np.random.default_rng(0).integers(2, size=150)
    transformer = UncertaintyTransformer(forest(10), include_proba=True, random_state=0)
    honest, leaky = transformer.fit_transform(X, noise), transformer.transform(X)
    assert LogisticRegression().fit(honest, noise).score(honest, noise) < 0.65
    assert np.corrcoef(leaky[:, -1], noise)[0, 1] > 0.3


def test_frames_unions_and_column_transformers():
    frame, labels = mixed_frame(120)
    transformer = UncertaintyTransformer(forest(10), cv=2, include_proba=True)
    names = [*KINDS, "proba_high", "proba_low", "proba_mid"]
    numbers = frame[["size", "count"]]
    result = clone(transformer).set_output(transform="pandas").fit_transform(numbers, labels)
    assert (list(result), list(result.index)) == (names, list(frame.index))
    polars = clone(transformer).set_output(transform="polars").fit(numbers, labels)
    assert polars.transform(numbers).columns == names

    columns = make_column_transformer((transformer, ["size", "count"]))
    union = make_pipeline(make_union(columns, clone(columns))).set_output(transform="pandas")
    assert_allclose(union.fit_transform(frame, labels), np.c_[result, result])
    assert union.get_feature_names_out()[0].endswith("__total")


@pytest.mark.parametrize("is_audited", [True, False])
def test_training_rows_never_pass_as_out_of_fold_whatever_the_wrapper_does(is_audited):
    noisy = np.where(np.arange(150) % 4, y, np.roll(y, 1))
    frozen = FrozenEstimator(RandomForestClassifier(30, random_state=0).fit(X, noisy))
    options = {} if is_audited else {"smoothing": None, "novelty": None}
    wrapper = UncertaintyClassifier(frozen, **options)
    assert clone(wrapper).fit(X, noisy).seen_
    assert not clone(wrapper).set_params(seen=False).fit(X, noisy).seen_
    remeasured = UncertaintyTransformer(
        FrozenEstimator(clone(wrapper).fit(X, noisy)), measure="entropy"
    )
    for judge in (
        partial(cross_val_uncertainty, wrapper),
        partial(find_label_issues, wrapper),
        remeasured.fit_transform,
    ):
        with pytest.raises(ValueError, match="trained on"):
            judge(X, noisy)
