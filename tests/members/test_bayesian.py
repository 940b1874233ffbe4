"""Posterior members of Gaussian processes, naive Bayes, nearest neighbours and single trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import Dirichlet, Empirical, quantify
from tests.helpers import classes_data, unaudited

FAMILIES = {
    "process": lambda n: GaussianProcessClassifier(),
    "gaussian": lambda n: GaussianNB(),
    "bernoulli": lambda n: BernoulliNB(binarize=2),
    "multinomial": lambda n: MultinomialNB(),
    "categorical": lambda n: CategoricalNB(min_categories=5),
    "neighbors": lambda n: KNeighborsClassifier(n // 10),
    "tree": lambda n: DecisionTreeClassifier(min_samples_leaf=n // 10, random_state=0),
}


def counts(n_classes):
    X, y = classes_data(560, n_classes)
    X = (X + 2).round().clip(0, 4)
    return X[:500], y[:500], X[500:]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_more_rows_lower_epistemic_and_the_mean_nears_the_model_s_own(family, n_classes):
    X, y, X_new = counts(n_classes)
    few, many = (
        unaudited(FAMILIES[family](n), random_state=0).fit(X[:n], y[:n]) for n in (50, 500)
    )
    uncertainty, belief = many.predict_uncertainty(X_new), many.predict_distribution(X_new)
    assert 0 < uncertainty.epistemic.mean() < 0.9 * few.predict_uncertainty(X_new).epistemic.mean()
    assert belief.distance_from(many.estimator_.predict_proba(X_new)).mean() < 0.04
    assert_allclose(many.predict_proba(X_new), belief.mean(), atol=1e-14)
    assert_allclose(uncertainty, quantify(belief), atol=1e-14)
    assert_allclose(many.predict_uncertainty(X_new[7:8]), np.array(uncertainty)[:, 7:8], atol=1e-12)

    frozen = unaudited(FrozenEstimator(many.estimator_), random_state=0).fit()
    assert_allclose(frozen.predict_uncertainty(X_new), uncertainty, atol=0.05)


def test_a_binary_process_follows_its_latent_posterior():
    X, y, X_new = counts(2)
    model = unaudited(GaussianProcessClassifier()).fit(X[:80], y[:80])
    mean, variance = model.estimator_.latent_mean_and_variance(X_new)
    p = expit(np.random.default_rng(0).normal(mean, np.sqrt(variance), (50_000, len(mean))).T)
    expected = quantify(Empirical(np.stack([1 - p, p], axis=2)))
    assert_allclose(model.predict_uncertainty(X_new), expected, atol=3e-3)
    assert_allclose(model.predict_proba(X_new), model.estimator_.predict_proba(X_new), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "X", "row"),
    [
        (BernoulliNB(fit_prior=False), [[1], [1], [0], [0], [0], [1]], [1]),
        (CategoricalNB(fit_prior=False), [[1], [1], [0], [0], [0], [1]], [1]),
        (MultinomialNB(fit_prior=False), np.eye(2)[[1, 1, 0, 0, 0, 1]], [0, 1]),
    ],
)
def test_discrete_naive_bayes_against_beta_posteriors(model, X, row):
    rates = np.random.default_rng(0).beta([3, 2], [2, 3], (100_000, 2))
    expected = quantify(Empirical([rates / rates.sum(axis=1, keepdims=True)]))
    wrapper = unaudited(model, n_members=3000, random_state=0).fit(X, [0] * 3 + [1] * 3)
    assert_allclose(wrapper.predict_uncertainty([row]), expected, atol=0.01)


@pytest.mark.parametrize("model", [KNeighborsClassifier(4), DecisionTreeClassifier(max_depth=1)])
def test_counts_and_a_prior_give_a_dirichlet(model):
    X, y = [[0]] * 4 + [[9]] * 4, list("aaabbbbb")
    belief = unaudited(model).fit(X, y).predict_distribution([[0], [9]])
    assert isinstance(belief, Dirichlet)
    assert_allclose(belief.alpha, [[3.5, 1.5], [0.5, 4.5]])


def test_unequal_neighbours_count_for_less():
    model = unaudited(KNeighborsClassifier(2, weights="distance"))
    belief = model.fit([[0], [4]], [0, 1]).predict_distribution([[2], [1], [0]])
    worth = (1 + 1 / 3) ** 2 / (1 + 1 / 9)
    assert_allclose(belief.alpha - 0.5, [[1, 1], [0.75 * worth, 0.25 * worth], [1, 0]])


@pytest.mark.parametrize("family", ["process", "gaussian", "multinomial"])
def test_n_members_sets_the_draws_and_they_are_fixed_at_fit(family):
    X, y, X_new = counts(3)
    model = unaudited(FAMILIES[family](0), n_members=13).fit(X[:60], y[:60])
    assert model.predict_distribution(X_new).probabilities.shape == (60, 13, 3)
    assert_array_equal(model.predict_uncertainty(X_new), model.predict_uncertainty(X_new))


def test_draws_too_large_for_working_memory_are_refused():
    model = unaudited(MultinomialNB(), n_members=500)
    with config_context(working_memory=1), pytest.raises(MemoryError, match="Lower n_members"):
        clone(model).fit(np.ones((2, 1000)), [0, 1])


def test_an_unseen_category_is_named():
    model = unaudited(CategoricalNB()).fit([[0, 0], [1, 1]], [0, 1])
    with pytest.raises(ValueError, match="feature 1"):
        model.predict([[0, 2]])
