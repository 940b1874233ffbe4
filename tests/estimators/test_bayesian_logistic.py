"""Bayesian logistic regression against reference posteriors: grids and importance sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from sklearn_wuq import BayesianLogisticRegression, Empirical, quantify
from tests.helpers import classes_data, unaudited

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
    wrapper = unaudited(BayesianLogisticRegression(random_state=0), n_members=50)
    expected = fit(X, y, n_members=50).predict_uncertainty(X)
    assert_allclose(wrapper.fit(X, y).predict_uncertainty(X), expected, atol=1e-12)


def test_wide_features_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="TruncatedSVD"):
        fit(sparse.eye(10, 100_000), np.arange(10) % 2)


def weighted_draws(X, y, n_classes, centre, covariance, prior_scale=1.5, n_draws=40_000):
    """Return (draw, vector, feature) coefficients from a Student proposal, and their weights."""
    proposal = stats.multivariate_t(centre, covariance, df=20, seed=0)
    flat = proposal.rvs(n_draws)
    draws = flat.reshape(n_draws, 1 if n_classes == 2 else n_classes, -1)
    logs = -(flat**2).sum(axis=1) / (2 * prior_scale**2) - proposal.logpdf(flat)
    for rows in np.array_split(np.arange(len(y)), len(y) // 20 + 1):
        logs += log_softmax(logits(draws, X[rows]), axis=1)[:, y[rows], range(len(rows))].sum(1)
    weights = softmax(logs)
    assert 1 / (weights @ weights) > 1000, "The reference is too noisy."
    return draws, weights


def logits(draws, X):
    scores = (draws.reshape(-1, draws.shape[2]) @ np.c_[X, np.ones(len(X))].T).reshape(
        *draws.shape[:2], -1
    )
    return scores if draws.shape[1] > 1 else np.concatenate([0 * scores, scores], axis=1)


def uncertainty_of(draws, weights, X):
    members = softmax(logits(draws, X), axis=1).transpose(2, 0, 1)
    return quantify(Empirical(members, weights=weights))


@pytest.mark.parametrize(("n_features", "n_classes"), [(20, 2), (8, 3)])
def test_many_parameters_against_importance_sampling(n_features, n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(110, n_features)), np.arange(110) % n_classes
    X[:, 0] += y - y.mean()
    X, y, X_new = X[:90], y[:90], X[90:]
    model = fit(X, y)
    mean = np.c_[model.coef_, model.intercept_].ravel()
    draws, weights = weighted_draws(X, y, n_classes, mean, model.covariance_)
    flat = draws.reshape(len(draws), -1)
    covariance = np.cov(flat.T, aweights=weights)
    widths = np.sqrt(covariance.diagonal())
    assert np.abs((mean - weights @ flat) / widths).max() < 0.05
    assert np.abs((model.covariance_ - covariance) / np.outer(widths, widths)).max() < 0.06

    found, belief = model.predict_uncertainty(X_new), model.predict_distribution(X_new)
    assert np.abs(np.subtract(found, uncertainty_of(draws, weights, X_new))).mean(1).max() < 0.003
    assert_allclose(found, quantify(belief), atol=1e-14)
    assert_allclose(model.predict_proba(X_new), belief.mean(), atol=1e-14)
    assert_allclose(model.predict_uncertainty(X_new[3:4]), np.array(found)[:, 3:4], atol=1e-12)
    assert_allclose(model.predict_uncertainty(sparse.csr_matrix(X_new)), found, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_outliers_that_wall_the_posterior_in(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(170, 3))
    y = (rng.random(170) < expit(2 * X[:, 0])).astype(int)
    X, y, X_new = X[:150], y[:150], X[150:]
    clean = fit(X, y)
    X[[1, 2], [1, 2]] = 9999
    centre = np.r_[clean.coef_[0], clean.intercept_]
    expected = uncertainty_of(*weighted_draws(X, y, 2, centre, clean.covariance_), X_new)
    assert np.abs(np.subtract(fit(X, y).predict_uncertainty(X_new), expected)).mean(1).max() < 0.004


def test_a_rare_feature_under_a_wide_prior_keeps_its_skew():
    rng = np.random.default_rng(0)
    X, y = np.c_[np.arange(200) < 4, rng.normal(size=(200, 20)) / 4], np.arange(200) % 2
    y[:4] = 1
    effect = np.linspace(-20, 60, 801)
    weights = softmax(4 * log_expit(effect) - effect**2 / (2 * 10**2))
    found = fit(X, y, prior_scale=10).predict_proba(np.eye(1, 21))[0, 0]
    assert_allclose(found, weights @ expit(-effect), atol=0.012)


def heavy_tailed(kind, rng):
    """Return a feature, and the log-odds that go with it."""
    if kind == "lognormal":
        x = rng.lognormal(0, 2.5, 1500)
        return x, 2 * (x - 1)
    if kind == "mostly zero":
        x = rng.lognormal(0, 2, 1500) * (rng.random(1500) < 0.3)
        return x, 1.5 * x - 1
    x = np.r_[kind, rng.normal(size=1499)]
    return x, 2 * x


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("kind", ["lognormal", "mostly zero", 9999, -1e9])
def test_heavy_tails_do_not_make_the_prior_overrule_the_data(kind, unit, convert):
    rng = np.random.default_rng(0)
    x, log_odds = heavy_tailed(kind, rng)
    X, y = np.c_[x, rng.normal(size=len(x))], rng.random(len(x)) < expit(log_odds)
    usual = np.abs(x) < 50  # The others are certain, and would only slow the solver.
    plain = LogisticRegression(C=100, tol=1e-8).fit(X[usual], y[usual])
    model = fit(convert(X * [unit, 1]), y)
    assert_allclose(model.coef_[0, 0] * unit, plain.coef_[0, 0], rtol=0.05)
    assert_allclose(model.predict_proba(X * [unit, 1]), plain.predict_proba(X), atol=0.02)


def test_huge_weights_give_maximum_likelihood_or_are_named():
    X, y = classes_data(300, 2)
    X = X[:, :3]
    model = fit(X, y, np.full(300, 1e15))
    assert_allclose(model.coef_, LogisticRegression(C=1e9, tol=1e-9).fit(X, y).coef_, atol=1e-5)
    with pytest.raises(ValueError, match="sample_weight"):
        fit(X, y, np.full(300, 1e300))


def test_a_given_number_of_members_are_draws_of_the_coefficients():
    X = np.random.default_rng(0).normal(size=(60, 30))
    rows = np.vstack([X[:2], X[:2].mean(axis=0)]) / 10
    p = fit(X, X[:, 0] > 0, n_members=37).predict_distribution(rows).probabilities
    log_odds = np.log(p[..., 1] / p[..., 0])
    assert p.shape == (3, 37, 2)
    assert_allclose(log_odds[2], log_odds[:2].mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("n_classes", [12, 40])
def test_many_classes_approach_the_penalised_fit(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100 * n_classes, 1))
    y = (X * np.linspace(-1, 1, n_classes) + rng.gumbel(size=(len(X), n_classes))).argmax(axis=1)
    plain = LogisticRegression(C=1.5**2, tol=1e-8, max_iter=999).fit(X, y)
    model = fit(X, y)
    assert_allclose(model.predict_proba(X[:50]), plain.predict_proba(X[:50]), atol=0.003)
    assert_allclose(model.coef_, plain.coef_, atol=0.03)  # A third of their width.


@pytest.mark.parametrize("n_members", [None, 32])
def test_it_round_trips_through_skops(n_members):
    skops = pytest.importorskip("skops.io")
    X, y = classes_data(100, 4)
    model = fit(X, y, n_members=n_members)
    stored = skops.dumps(model)
    loaded = skops.loads(stored, trusted=skops.get_untrusted_types(data=stored))
    assert_allclose(loaded.predict_uncertainty(X), model.predict_uncertainty(X), atol=1e-14)
