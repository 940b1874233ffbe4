"""Copies of a frozen model are fitted as it was. Needs the integrations extra."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq._utils.cloning import refittable_copy
from sklearn_wuq._utils.routing import route_fit_params, usable_params

RNG = np.random.RandomState(0)
X = pd.DataFrame({"x": RNG.normal(size=600), "shop": RNG.randint(20, size=600)})
X["size"] = pd.Categorical(RNG.randint(3, size=600))
y = (X.shop % 2 + X.x / 2 + RNG.normal(0, 0.3, 600) > 0.5).to_numpy()


def booster():
    return LGBMClassifier(n_estimators=5, num_leaves=4, min_data_per_group=5, verbose=-1, n_jobs=1)


def assert_refits_alike(model, X, **params):
    copy = refittable_copy(FrozenEstimator(model))
    copy.fit(X, y, **route_fit_params(copy, usable_params(copy, params)))
    assert_allclose(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("rows", [X, X.to_numpy(dtype=float)])
def test_lightgbm_keeps_the_categories_that_fit_was_told_of(rows):
    assert_refits_alike(booster().fit(rows, y, categorical_feature=[1, 2]), rows)
    pipeline = make_pipeline(FunctionTransformer(), booster())
    assert_refits_alike(pipeline.fit(rows, y, lgbmclassifier__categorical_feature=[1, 2]), rows)


@pytest.mark.parametrize("is_nested", [False, True])
def test_steps_keep_their_output_container(is_nested):
    columns = make_column_transformer(
        (StandardScaler(), ["x"]), remainder="passthrough", verbose_feature_names_out=False
    )
    last = HistGradientBoostingClassifier(max_iter=5, categorical_features=["shop"])
    model = make_pipeline(columns, last).set_output(transform="pandas")
    if is_nested:
        model = VotingClassifier([("a", model), ("b", booster()), ("c", "drop")], voting="soft")
    assert_refits_alike(model.fit(X, y), X)


def test_metadata_requests_are_kept():
    weights = 1 + 9.0 * y
    with config_context(enable_metadata_routing=True):
        columns = make_column_transformer(
            (StandardScaler().set_fit_request(sample_weight=False), ["x", "shop"])
        )
        model = make_pipeline(columns, LogisticRegression().set_fit_request(sample_weight=True))
        assert_refits_alike(model.fit(X, y, sample_weight=weights), X, sample_weight=weights)


@pytest.mark.parametrize("n_trees", [1, 4, 5, 12])
@pytest.mark.parametrize("smoothing", ["auto", None])
def test_catboost_with_few_trees_gives_the_members_that_it_can(n_trees, smoothing):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = CatBoostClassifier(n_trees, depth=2, posterior_sampling=True, **quiet)
    rows = X[["x", "shop"]]
    model = UncertaintyClassifier(model, smoothing=smoothing, random_state=0).fit(rows, y)
    assert model.predict_uncertainty(rows).epistemic.mean() > 0
    assert model.score(rows, y) > 0.55
