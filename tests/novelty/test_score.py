"""The novelty score is a share of ordinary rows, and its effect follows the evidence."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import OneClassSVM

from sklearn_wuq import UncertaintyClassifier, UncertaintyTransformer, novelty_score
from sklearn_wuq._utils.points import find_centroids
from sklearn_wuq.metrics import ood_auroc
from tests.helpers import forest, two_gaussians


def clusters(n_rows, seed, n_classes=4, n_columns=12):
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % n_classes
    return rng.normal(size=(n_rows, n_columns)) + 4.5 * np.eye(n_columns)[y], y


def customers(n_rows, seed):
    rng = np.random.default_rng(seed)
    age, plan = rng.gamma(3, 8, n_rows).round() + 18, rng.choice(["a", "b", "c"], n_rows)
    X = pd.DataFrame({"age": age, "plan": plan, "spend": rng.lognormal(3, 1.5, n_rows)})
    X["use"] = rng.normal(size=n_rows)
    return X, rng.random(n_rows) < expit((40 - age) / 8 + 2 * X["use"] + 3 * (plan == "a") - 1)


@pytest.mark.parametrize("n_columns", [5, 200])
def test_scores_of_ordinary_rows_are_even(n_columns):
    model = make_pipeline(StandardScaler(), UncertaintyClassifier(LogisticRegression(C=0.1)))
    scores = novelty_score(
        model.fit(*clusters(1500, 0, 4, n_columns)), clusters(4000, 1, 4, n_columns)[0]
    )
    assert np.mean(scores > 0.5) == pytest.approx(0.5, abs=0.1)
    assert np.mean(scores > 0.9) == pytest.approx(0.1, abs=0.04)
    assert np.mean(scores > 0.99) < 0.02


def test_a_new_class_scores_high_and_is_ignorance():
    model, (X, y) = UncertaintyClassifier().fit(*clusters(1000, 0)), clusters(1000, 1, 5)
    _, aleatoric, epistemic = model.predict_uncertainty(X)
    assert ood_auroc(y == 4, model.novelty_score(X)) > 0.97
    assert ood_auroc(y == 4, epistemic) > 0.97
    assert epistemic[y == 4].mean() > 5 * aleatoric[y == 4].mean()


def test_noise_is_not_called_ignorance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(16_000, 3))
    model = UncertaintyClassifier(LogisticRegression()).fit(
        X[:8000], rng.random(8000) < expit(X[:8000, 0])
    )
    assert np.mean(model.predict_uncertainty(X[8000:]).epistemic > 0.15) < 0.005


@pytest.mark.parametrize("library", [pd.DataFrame, lambda X: pl.DataFrame(X.to_dict("list"))])
@pytest.mark.parametrize(
    "fault", [{"age": -1.0}, {"plan": "new"}, {"use": 1e4}, {"use": np.nan}, {"spend": -999.0}]
)
def test_one_odd_cell_is_unknown(fault, library):
    (X, y), (X_new, y_new) = customers(2500, 0), customers(3000, 1)
    model = UncertaintyClassifier(random_state=0).fit(library(X), y)
    before, after = (model.assess(library(rows)) for rows in (X_new, X_new.assign(**fault)))
    assert after.uncertainty.total.mean() == pytest.approx(np.mean(after.labels != y_new), abs=0.05)
    total, aleatoric, epistemic = np.mean(
        np.subtract(after.uncertainty, before.uncertainty), axis=1
    )
    assert aleatoric < 0.02
    assert epistemic > total / 2 - 0.01
    assert_allclose(model.predict_proba(library(X_new.assign(**fault)[:1])), after.proba[:1])
    assert_allclose(model.predict_distribution(library(X_new.assign(**fault))).mean(), after.proba)


def test_a_large_amount_is_no_fault():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=9000), rng.lognormal(4, 1.5, 9000)]
    y = rng.random(9000) < expit(2 * X[:, 0] - 3 + X[:, 1] / 800)
    bare = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[500:], y[500:])
    model = UncertaintyClassifier(FrozenEstimator(bare)).fit(X[:500], y[:500])
    assert model.predict_proba([[0, 3 * X[:500, 1].max()]])[0, 1] >= 0.5


def test_a_model_may_refuse_the_swapped_rows():
    def positive_span(rows):
        if (rows[:, 1] <= rows[:, 0]).any():
            raise ValueError("The end must be after the start.")
        return rows

    X, y, _ = two_gaussians(300)
    spans = np.c_[X[:, 0], X[:, 0] + 1, X[:, 1]]
    pipeline = make_pipeline(FunctionTransformer(positive_span), LogisticRegression())
    model, rows = (
        UncertaintyClassifier(pipeline).fit(spans, y),
        np.array([[2, 1e5, 0], [0, 1, 1e5]]),
    )
    assert_allclose(model.predict_proba(rows), [model.predict_proba(row[None])[0] for row in rows])


def test_out_of_scope_labels_make_the_total_count_such_rows():
    frozen = FrozenEstimator(LogisticRegression().fit(*clusters(1000, 0)))
    (X, y), (X_new, y_new) = clusters(1500, 1, 5), clusters(3000, 2, 5)
    model = UncertaintyClassifier(frozen, random_state=0).fit(X, y)
    total = model.predict_uncertainty(X_new).total
    assert model.audit_.n_out_of_scope == 300
    assert total.mean() == pytest.approx(1 - model.score(X_new, y_new), abs=0.06)
    assert np.median(total[y_new < 4]) < 0.02


def test_training_rows_count_as_known_and_settle_seen():
    X, y, _ = two_gaussians(1000)
    X[:300, 1] += 40
    frozen = FrozenEstimator(LogisticRegression().fit(X[:600], y[:600]))
    model, training = UncertaintyClassifier(frozen), {"X_train": X[:600], "y_train": y[:600]}
    assert model.fit(X[600:], y[600:]).novelty_score(X[:300] + 0.01).min() > 0.99
    assert np.median(model.fit(X[600:], y[600:], **training).novelty_score(X[:300] + 0.01)) < 0.9
    assert not model.seen_
    assert model.fit(X[500:], y[500:], **training).seen_
    with pytest.raises(ValueError, match="not frozen"):
        UncertaintyClassifier().fit(X, y, **training)
    with pytest.raises(ValueError, match="both"):
        model.fit(X, y, X_train=X)


def test_the_transformer_gives_the_score_and_a_model_without_novelty_has_none():
    X, y = clusters(200, 0)
    transformer = UncertaintyTransformer(forest(), cv=2, include_novelty=True, random_state=0)
    assert 0.3 < transformer.fit_transform(X, y)[:, 3].mean() < 0.7
    assert transformer.get_feature_names_out()[3] == "novelty"
    assert_allclose(transformer.transform(X)[:, 3], transformer.estimator_.novelty_score(X))
    with pytest.raises(ValueError, match="novelty='auto'"):
        UncertaintyClassifier(forest(), novelty=None).fit(X, y).novelty_score(X)


def test_a_centroid_is_the_mean_of_three_rows_or_more():
    # Each row has an axis to itself, so a centroid shows which rows it came from.
    labels = np.repeat([0, 1, 2], [2, 40, 58])
    points = np.eye(100)[np.r_[:100, 0, 0, 5, 5]]
    centroids, owners = find_centroids(points, np.r_[labels, 0, 0, 1, 1], 15)
    assert np.bincount(owners).tolist() == [0, 13, 15]
    assert centroids.max() <= 1 / 3
    assert (centroids > 0).sum(axis=0).tolist() == [0, 0] + [1] * 98


def test_a_stored_model_holds_no_row():
    X, y = clusters(300, 0)
    stored = pickle.dumps(UncertaintyClassifier(LogisticRegression()).fit(X, y))
    is_stored = np.array([[cell.tobytes() in stored for cell in row] for row in X])
    assert is_stored.sum(axis=0).max() <= 8
    assert is_stored.sum(axis=1).max() < X.shape[1] / 2


@pytest.mark.parametrize("detector", [OneClassSVM(gamma=3, nu=0.1), LocalOutlierFactor(5)])
def test_a_detector_that_overfits_still_ranks_new_rows_evenly(detector):
    X, y = make_classification(2300, 30, n_redundant=0, random_state=0)
    model = UncertaintyClassifier(LogisticRegression(), novelty=detector).fit(X[:300], y[:300])
    assert np.mean(model.novelty_score(X[300:]) > 0.9) == pytest.approx(0.1, abs=0.04)
    error = 1 - model.score(X[300:], y[300:])
    assert model.predict_uncertainty(X[300:]).total.mean() == pytest.approx(error, abs=0.04)


def test_a_detector_knows_every_group():
    rng, sites = np.random.default_rng(0), np.arange(1200) % 5
    X = rng.normal(size=(1200, 6)) + 8 * np.eye(6)[sites + 1]
    model = UncertaintyClassifier(LogisticRegression(), novelty=LocalOutlierFactor())
    model.fit(X[:600], X[:600, 0] > 0, groups=sites[:600])
    by_site = np.bincount(sites[600:], model.novelty_score(X[600:])) / 120
    assert np.ptp(by_site) < 0.1


def test_a_frozen_detector_is_refused():
    X, y, _ = two_gaussians(100)
    with pytest.raises(ValueError, match="without FrozenEstimator"):
        UncertaintyClassifier(novelty=FrozenEstimator(OneClassSVM().fit(X))).fit(X, y)


@pytest.mark.parametrize("seed", range(3))
def test_a_detector_works_where_one_group_holds_most_rows(seed):
    (X, y, _), X_new = two_gaussians(600), two_gaussians(1000, 1)[0]
    model = UncertaintyClassifier(LogisticRegression(), novelty=OneClassSVM(), random_state=seed)
    model.fit(X, y, groups=np.maximum(np.arange(600) - 559, 0) // 4)
    assert np.mean(model.novelty_score(X_new) > 0.99) < 0.03
    assert model.novelty_score(X_new + np.array([0, 8])).min() > 0.9
