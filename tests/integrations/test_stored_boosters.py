"""A trained booster is read, and refitted, as the model that it is."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from sklearn_wuq import FunctionClassifier, RejectionClassifier, UncertaintyClassifier
from sklearn_wuq._utils.cloning import refittable_copy
from tests.helpers import classes_data

CELLS, y = classes_data(900, 2)
X = pd.DataFrame(CELLS).add_prefix("x ")
LIGHT = {"verbose": -1, "n_jobs": 1}


@pytest.mark.parametrize("wrapper", [UncertaintyClassifier, RejectionClassifier])
def test_lightgbm_refuses_another_order_of_columns(wrapper):
    booster = lightgbm.LGBMClassifier(n_estimators=5, **LIGHT).fit(X[:400], y[:400])
    for model in (
        FrozenEstimator(booster),
        FrozenEstimator(make_pipeline(booster)),
        FunctionClassifier(booster.booster_.predict, [0, 1]),
    ):
        with pytest.raises(ValueError, match=r"in the order \['x 0', 'x 1'"):
            wrapper(model).fit(X[400:].iloc[:, ::-1], y[400:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alias", ["num_iterations", "num_boost_round", "max_iter"])
def test_lightgbm_copies_stop_where_it_stopped(alias):
    booster = lightgbm.LGBMClassifier(**{alias: 300, "n_iter_no_change": 3}, **LIGHT)
    booster.fit(X[:400], y[:400], eval_set=[(X[400:], y[400:])])
    copy = refittable_copy(FrozenEstimator(booster)).fit(X[:400], y[:400])
    assert copy.booster_.num_trees() == booster.best_iteration_ < 300


def test_xgboost_from_a_file_is_refitted_only_with_its_options(tmp_path):
    options = {"n_estimators": 5, "max_depth": 2, "n_jobs": 1}
    booster = XGBClassifier(**options).fit(X, y)
    booster.save_model(path := tmp_path / "model.json")
    bare, told = XGBClassifier(n_jobs=1), XGBClassifier(**options)
    bare.load_model(path)
    told.load_model(path)
    with pytest.raises(ValueError, match="loaded from a file"):
        UncertaintyClassifier(FrozenEstimator(bare), seen=True).fit(X, y)
    UncertaintyClassifier(FrozenEstimator(bare), seen=False).fit(X, y)
    copy = refittable_copy(FrozenEstimator(told)).fit(X, y)
    assert_allclose(copy.predict_proba(X), booster.predict_proba(X), atol=1e-4)


def test_xgboost_that_was_trained_here_is_refitted():
    booster = XGBClassifier(booster="gbtree", base_score=0.5, max_depth=1, n_jobs=1).fit(X, y)
    copy = refittable_copy(FrozenEstimator(booster)).fit(X, y)
    assert_allclose(copy.predict_proba(X), booster.predict_proba(X))


def test_catboost_s_numbers_are_no_names():
    booster = CatBoostClassifier(10, verbose=0, thread_count=1, allow_writing_files=False)
    booster.fit(CELLS[:400], y[:400])
    rows = pd.DataFrame(np.insert(CELLS[400:], 2, np.arange(500) % 2, axis=1))
    model = RejectionClassifier(FrozenEstimator(booster), by=2, seen=False).fit(rows, y[400:])
    assert (model.assess(rows).labels == booster.predict(CELLS[400:])).all()


def test_a_rejector_that_fitted_catboost_can_be_recertified():
    booster = CatBoostClassifier(10, verbose=0, thread_count=1, allow_writing_files=False)
    model = RejectionClassifier(booster, coverage=0.7, random_state=0).fit(X[:500], y[:500])
    model.recertify(X[500:], y[500:], label_probability=1)
    assert model.accept(X[500:]).mean() == pytest.approx(0.7, abs=0.01)
