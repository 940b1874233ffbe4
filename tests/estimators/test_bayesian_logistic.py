import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from sklearn_wuq import BayesianLogisticRegression, Empirical, UncertaintyClassifier, quantify
from tests.helpers import classes_data

QUERIES = np.linspace(-3, 3, 13)[:, None]


def fit(X, y, sample_weight=None, **options):
    return BayesianLogisticRegression(random_state=0, **options).fit(X, y, sample_weight)


@pytest.mark.parametrize(
    ("n_rows", "separable", "prior_scale", "inference"),
    [
        (15, True, 1.5, "hmc"),
        (15, True, 5.0, "hmc"),
        (40, False, 1.5, "hmc"),
        (200, True, 1.5, "hmc"),
        (1100, False, 0.3, "laplace"),
    ],
)
def test_against_the_posterior_on_a_grid(n_rows, separable, prior_scale, inference):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    y = x > 0.2 if separable else rng.random(n_rows) < expit(1.5 * x - 0.5)
    axis = np.linspace(-6, 6, 161) * prior_scale
    slope, intercept = (
        a.ravel() for a in np.meshgrid(axis + separable * 3 * prior_scale, axis / 2)
    )
    logs = log_expit((2 * y - 1)[:, None] * (np.outer(x, slope) + intercept)).sum(axis=0)
    weights = softmax(logs - (slope**2 + intercept**2) / (2 * prior_scale**2))
    p = expit(QUERIES * slope + intercept)
    expected = quantify(Empirical(np.stack([1 - p, p], axis=2), weights=weights))

    model = fit(x[:, None], y, prior_scale=prior_scale)
    assert model.inference_ == inference
    assert np.abs(np.subtract(model.predict_uncertainty(QUERIES), expected)).mean(1).max() < 0.003
    covariance = np.cov([slope, intercept], aweights=weights)
    gaps = [model.coef_[0, 0] - weights @ slope, model.intercept_[0] - weights @ intercept]
    assert (np.abs(gaps) < 0.1 * np.sqrt(covariance.diagonal())).all()
    assert_allclose(model.covariance_.diagonal(), covariance.diagonal(), rtol=0.15)


def test_three_classes_against_weighted_prior_draws():
    X, y = (
        np.array([[-1.5], [-1], [-0.2], [0.1], [0.4], [1.0], [2]]),
        np.array([0, 0, 1, 1, 0, 2, 2]),
    )
    slopes, intercepts = np.random.default_rng(0).normal(0, 1.5, (2, 200_000, 3))
    logs = log_softmax(X[..., None] * slopes + intercepts, axis=2)[np.arange(7), :, y].sum(axis=0)
    members = softmax(QUERIES[::3, :, None] * slopes + intercepts, axis=2)
    expected = quantify(Empirical(members, weights=softmax(logs)))
    assert_allclose(fit(X, y).predict_uncertainty(QUERIES[::3]), expected, atol=0.01)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_many_rows_approach_maximum_likelihood(n_classes):
    X, y = classes_data(8000, n_classes)
    model, plain = fit(X, y), LogisticRegression().fit(X, y)
    assert_allclose(model.predict_proba(X[:99]), plain.predict_proba(X[:99]), atol=0.01)
    few = fit(X[:80], y[:80]).predict_uncertainty(X[:99]).epistemic.mean()
    assert 7 < few / model.predict_uncertainty(X[:99]).epistemic.mean() < 14


def test_the_prior_predictive_is_logit_normal():
    model = fit([[-1.0], [1.0]], [0, 1], prior_scale=2)
    p = model.predict_prior_distribution([[0.0], [1.0]]).probabilities
    logits = np.log(p[..., 1] / p[..., 0])
    assert_allclose(logits.mean(axis=1), 0, atol=1e-9)
    assert_allclose(logits.std(axis=1), [2, 2 * np.sqrt(2)])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(("unit", "origin"), [(1e-5, 0), (1e4, 0), (1, 1e9)])
def test_unscaled_features_give_the_answer_of_scaled_ones(convert, unit, origin):
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X[:, :4])
    raw = convert(X * unit + origin)
    expected = fit(X, y).predict_uncertainty(X)
    assert_allclose(fit(raw, y).predict_uncertainty(raw), expected, atol=1e-5)


def test_without_standardizing_the_prior_is_literal():
    X, y = classes_data(200, 2)
    assert_allclose(fit(X * 1e-6, y, standardize=False).covariance_[0, 0], 1.5**2, rtol=0.05)


def test_weights_count_as_repeated_rows():
    X, y = classes_data(40)
    weights = np.arange(40) % 3
    repeated = fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(fit(X, y, weights).predict_proba(X), repeated.predict_proba(X), atol=1e-7)


def test_the_wrapper_uses_the_posterior_and_sets_the_number_of_draws():
    X, y = classes_data(400, 2)
    wrapper = UncertaintyClassifier(BayesianLogisticRegression(random_state=0), n_members=50)
    expected = fit(X, y, n_members=50).predict_uncertainty(X)
    assert_allclose(wrapper.fit(X, y).predict_uncertainty(X), expected, atol=1e-12)


def test_wide_features_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="TruncatedSVD"):
        fit(sparse.eye(10, 100_000), np.arange(10) % 2)
