"""A real Dask cluster on loopback gives the serial results."""

import dask.dataframe as dd
import joblib
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_wuq import (
    FunctionClassifier,
    PrecomputedClassifier,
    UncertaintyClassifier,
    cross_val_uncertainty,
)
from tests.helpers import mixed_frame, preprocess
from tests.test_docs import ROOT, run_page

X, y = mixed_frame()
INNER = make_pipeline(preprocess(), LogisticRegression())


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_fitting_and_cross_validation(client):
    def work(n_jobs):
        model = UncertaintyClassifier(INNER, n_members=4, n_jobs=n_jobs, random_state=0)
        folds = cross_val_uncertainty(model, X, y, cv=3, n_jobs=n_jobs)
        return model.fit(X, y).predict_uncertainty(X), folds

    with joblib.parallel_config(backend="dask"):
        spread = work(-1)
    assert tasks_run(client) >= 4
    assert_allclose(spread, work(None), atol=1e-12)


@pytest.mark.parametrize("is_stored", [False, True])
def test_models_that_are_a_function_or_columns(client, is_stored):
    trained = clone(INNER).fit(X[:100], y[:100])
    model, rows = FunctionClassifier(trained.predict_proba, trained.classes_), X[100:]
    if is_stored:
        scores = {f"p{k}": column for k, column in enumerate(trained.predict_proba(rows).T)}
        model, rows = PrecomputedClassifier(list(scores), trained.classes_), rows.assign(**scores)
    model = UncertaintyClassifier(model, random_state=0)
    with joblib.parallel_config(backend="dask"):
        spread = cross_val_uncertainty(model, rows, y[100:], cv=2, n_jobs=-1)
    assert_allclose(spread, cross_val_uncertainty(model, rows, y[100:], cv=2), atol=1e-12)


def test_prediction_by_partitions(client):
    model, frame = UncertaintyClassifier(random_state=0).fit(X, y), X.sort_index()
    result = dd.from_pandas(frame, npartitions=3).map_partitions(
        lambda part, model: model.predict_uncertainty(part).to_frame(part.index),
        model,
        meta={"total": float, "aleatoric": float, "epistemic": float},
    )
    assert_allclose(result.compute().T, model.predict_uncertainty(frame), atol=1e-12)


def test_the_manual_s_snippet(capsys):
    names = run_page(ROOT / "docs" / "speed.md", capsys)
    assert_allclose(names["table"].T, names["model"].predict_uncertainty(names["X"]), atol=1e-12)
