"""Boosters are strict about their columns, and each has its own way to tell them."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator

from sklearn_wuq import FunctionClassifier, RejectionClassifier

rng = np.random.default_rng(0)
X = pd.DataFrame({"the amount": rng.random(3000), "b": rng.normal(size=3000)})
y = (X["b"] + rng.normal(size=3000) / 2 > 0).to_numpy() * 1


def trained(name, X, y):
    if name == "LightGBM booster":
        booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, y), 9)
        return FunctionClassifier(booster.predict, [0, 1])
    if name == "XGBoost booster":
        booster = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(X, y), 9)
        return FunctionClassifier(booster.inplace_predict, [0, 1])
    model = {
        "LightGBM": lightgbm.LGBMClassifier(n_estimators=9, verbose=-1),
        "XGBoost": xgboost.XGBClassifier(n_estimators=9),
        "CatBoost": catboost.CatBoostClassifier(9, verbose=0, allow_writing_files=False),
    }[name]
    return FrozenEstimator(model.fit(X, y))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize(
    "name", ["LightGBM", "XGBoost", "CatBoost", "LightGBM booster", "XGBoost booster"]
)
def test_a_segment_need_not_be_a_feature(name, form):
    bare, rows = trained(name, form(X[:1000]), y[:1000]), X[1000:].assign(sex=np.arange(2000) % 2)
    model = RejectionClassifier(bare, by=2, stakes=0, seen=False).fit(form(rows), y[1000:])
    assert model.accept(form(rows)).mean() == pytest.approx(0.9, abs=0.03)
    assert_array_equal(model.estimator_[0].transform(form(rows)), X[1000:])
