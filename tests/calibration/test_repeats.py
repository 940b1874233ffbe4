"""Equal rows may be popular items or accidents, and the numbers are right under both readings."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from sklearn_wuq import UncertaintyClassifier
from tests.helpers import forest


def gap(model, X, chance):
    """Return mean TU minus the real error rate, where `chance` is that of the label True."""
    error = np.where(model.predict(X), 1 - chance, chance).mean()
    return model.predict_uncertainty(X).total.mean() - error


@pytest.mark.parametrize("family", [None, KNeighborsClassifier(1)])
@pytest.mark.parametrize("labels_are_fixed", [True, False])
def test_known_items_and_new_ones_both_get_their_chance_of_error(family, labels_are_fixed):
    rng = np.random.default_rng(0)
    items = rng.normal(size=(2400, 4))
    chance = expit(1.5 * items[:, 0] + rng.normal(size=2400))
    chance = (rng.random(2400) < chance) * 1.0 if labels_are_fixed else chance
    drawn = rng.integers(400, size=4000)
    model = UncertaintyClassifier(family, random_state=0)
    model.fit(items[drawn], rng.random(4000) < chance[drawn])
    assert abs(gap(model, items[:400], chance[:400])) < 0.04
    assert abs(gap(model, items[400:], chance[400:])) < 0.06


def test_products_that_decide_their_label_are_learnt():
    rng = np.random.default_rng(0)
    products = pd.DataFrame(
        {"name": [f"n{i}" for i in range(150)], "shelf": rng.integers(9, size=150)}
    )
    labels, drawn = rng.random(150) < 0.5, rng.integers(150, size=2500)
    model = UncertaintyClassifier(random_state=0).fit(products.iloc[drawn], labels[drawn])
    assert model.score(products, labels) == 1
    assert model.predict_uncertainty(products).total.mean() < 0.02


@pytest.mark.parametrize("n_columns", [1, 2, 4])
def test_a_table_of_few_distinct_rows_is_answered(n_columns):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, n_columns))
    chance = np.where(X.sum(axis=1) % 2, 0.9, 0.1)
    model = UncertaintyClassifier(forest(), random_state=0).fit(X, rng.random(2000) < chance)
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < 0.04


def test_groups_are_the_whole_truth():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)).repeat(5, axis=0), (rng.random(200) < 0.5).repeat(5)
    model = UncertaintyClassifier(KNeighborsClassifier(1), random_state=0)
    assert model.fit(X, y).predict_uncertainty(X).total.mean() < 0.2
    model.fit(X, y, groups=np.arange(1000) // 5)
    assert model.predict_uncertainty(X).total.mean() > 0.3
    assert model.audit_.n_repeated == 0


def test_a_class_that_was_thinned_out_and_weighted_up_keeps_its_rate():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (40_000, 4))
    y = rng.random(len(X)) < 1 / (1 + np.exp(7 - X @ [1, 0.5, 0.5, 0]))
    kept = y | (rng.random(len(y)) < 0.02)
    model = UncertaintyClassifier(LogisticRegression(), random_state=0)
    model.fit(X[kept], y[kept], sample_weight=np.where(y[kept], 1, 50))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.15)


def test_even_two_groups_are_kept_apart():
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = UncertaintyClassifier(LogisticRegression()).fit(X, X[:, 0] > 0, groups=X[:, 1] > 0)
    assert model.audit_.held_out == "cross-fitted in 2 folds"
