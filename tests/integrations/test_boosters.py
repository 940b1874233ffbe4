"""Trained boosters, and the contracts that each library has. Needs the integrations extra."""

import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, early_stopping
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from xgboost import XGBClassifier
from xgboost.callback import EarlyStopping

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier, cross_val_uncertainty
from tests.helpers import classes_data, mixed_frame, unaudited

# LightGBM invents feature names for an array, and then misses them.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names, but LGBM")

X, y = classes_data(1500)
X, y, X_new, y_new = X[:500], y[:500], X[500:], y[500:]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "depth": 3}


def table(n_rows, seed):
    frame, labels = mixed_frame(n_rows, seed)
    colours = frame["colour"].fillna("unknown").astype("category")
    return frame.assign(colour=colours), np.unique(labels, return_inverse=True)[1]


@pytest.mark.parametrize(
    "booster",
    [
        LGBMClassifier(n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=50, n_jobs=1, enable_categorical=True),
        CatBoostClassifier(iterations=60, cat_features=["colour"], **QUIET),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("seed", [0, 1], ids=["training rows", "new rows"])
def test_a_trained_booster_on_a_frame_with_categories_and_gaps(booster, seed):
    frozen, (new, truth) = FrozenEstimator(booster.fit(*table(800, 0))), table(2000, 2)
    model = UncertaintyClassifier(frozen, random_state=0).fit(*table(800, seed))
    assert_array_equal(model.predict(new), np.ravel(booster.predict(new)))
    error = 1 - model.score(new, truth)
    assert model.predict_uncertainty(new).total.mean() == pytest.approx(error, abs=0.04)


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize(
    ("booster", "params"),
    [
        (LGBMClassifier(n_estimators=9999, verbose=-1), {"callbacks": [early_stopping(3)]}),
        (XGBClassifier(n_estimators=9999, early_stopping_rounds=3), {"verbose": False}),
        (CatBoostClassifier(9999, 0.2, early_stopping_rounds=3, use_best_model=True, **QUIET), {}),
    ],
)
def test_a_booster_that_stopped_early_is_copied_at_its_length(booster, params):
    booster.fit(X, y, eval_set=[(X_new[:200], y_new[:200])], **params)
    model = UncertaintyClassifier(FrozenEstimator(booster), seen=True, random_state=0).fit(X, y)
    error = 1 - model.score(X_new, y_new)
    assert model.predict_uncertainty(X_new).total.mean() == pytest.approx(error, abs=0.06)


def test_each_copy_of_xgboost_gets_unused_callbacks():
    booster = XGBClassifier(n_estimators=99, learning_rate=0.1, callbacks=[EarlyStopping(rounds=4)])
    model = unaudited(booster, n_members=3).fit(X, y, eval_set=[(X_new, y_new)], verbose=False)
    assert model.predict_distribution(X_new).probabilities.max(axis=2).mean(axis=0).min() > 0.6


def test_xgboost_takes_any_labels_and_folds_that_lack_a_class():
    booster, names = XGBClassifier(n_estimators=5), np.array(["a", "c", "d"])[y]
    by_name, by_code = (UncertaintyClassifier(booster).fit(X, labels) for labels in (names, y))
    assert_array_equal(by_name.predict(X_new), by_name.classes_[by_code.predict(X_new)])
    assert cross_val_uncertainty(booster, X, np.r_[["b"], names[1:]], cv=2).total.mean() < 0.5


def test_xgboost_s_marker_is_a_missing_value():
    gaps = np.random.default_rng(0).random(X.shape) < 0.1
    marked, plain = (
        UncertaintyClassifier(XGBClassifier(n_estimators=9, missing=marker), random_state=0)
        .fit(rows := np.where(gaps, marker, X), y)
        .predict_uncertainty(rows)
        for marker in (-999.0, np.nan)
    )
    assert_allclose(marked, plain)


@pytest.mark.parametrize(
    "booster",
    [
        LGBMClassifier(n_estimators=20, objective="multiclassova", verbose=-1),
        CatBoostClassifier(50, classes_count=6, posterior_sampling=True, **QUIET),
    ],
)
@pytest.mark.parametrize("smoothing", ["auto", None])
@pytest.mark.filterwarnings("ignore:No row has the label 1, 3, 5")
def test_unusual_outputs_keep_their_labels(booster, smoothing):
    model = UncertaintyClassifier(booster, smoothing=smoothing, n_members=3).fit(X, 2 * y)
    assert_array_equal(model.assess(X_new).labels, np.ravel(model.estimator_.predict(X_new)))
    assert_allclose(model.predict_proba(X_new).sum(axis=1), 1)
    assert model.score(X_new, 2 * y_new) > 0.6


def test_a_rejector_refuses_a_booster_s_training_rows():
    frozen = FrozenEstimator(LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y))
    assert RejectionClassifier(frozen, risk=0.2).fit(X_new, y_new).decide(X_new).accepted.any()
    with pytest.raises(ValueError, match="trained on"):
        RejectionClassifier(frozen, risk=0.2).fit(X, y)


def test_reordered_columns_do_not_mislead_lightgbm():
    frame, labels = table(600, 0)
    model = UncertaintyClassifier(LGBMClassifier(verbose=-1)).fit(frame, labels)
    turned = frame[["count", "colour", "size"]]
    assert_array_equal(model.predict(turned), model.predict(frame))
    assert_array_equal(model.predict_uncertainty(turned), model.predict_uncertainty(frame))


def test_categories_that_were_named_in_fit_alone():
    frame, labels = table(600, 0)
    frame["colour"] = frame["colour"].cat.codes * 2
    for booster in (
        CatBoostClassifier(40, **QUIET).fit(frame, labels, cat_features=["colour"]),
        LGBMClassifier(verbose=-1).fit(frame, labels, categorical_feature=["colour"]),
    ):
        model = UncertaintyClassifier(FrozenEstimator(booster), seen=True).fit(frame, labels)
        assert model.novelty_score(frame.assign(colour=3)).min() == 1  # No odd number.


def test_xgboost_s_validation_labels_are_coded_like_the_others():
    names, booster = np.array(list("abc")), XGBClassifier(early_stopping_rounds=2)
    model = UncertaintyClassifier(booster).fit(
        X, names[y], eval_set=[(X_new, names[y_new])], verbose=0
    )
    assert model.score(X_new, names[y_new]) > 0.7
