"""Where the true probabilities are known, the three numbers mean what the manual says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import Empirical, UncertaintyClassifier, quantify
from tests.helpers import forest, two_gaussians

FAMILIES = [
    None,
    ExtraTreesClassifier(30),
    BaggingClassifier(GaussianNB(), 25),
    HistGradientBoostingClassifier(max_iter=40, learning_rate=0.3),
    LogisticRegression(),
    LinearSVC(),
    GaussianNB(),
    KNeighborsClassifier(1),
    DecisionTreeClassifier(),
]


def mixture(n_rows, seed):
    """Return rows from three clusters for each of three classes, labels and true probabilities."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(3).normal(0, 1.1, (3, 3, 5))
    y = rng.integers(3, size=n_rows)
    X = centres[y, rng.integers(3, size=n_rows)] + rng.normal(size=(n_rows, 5))
    return X, y, softmax(logsumexp(-((X[:, None, None] - centres) ** 2).sum(3) / 2, 2), axis=1)


X, y, _ = mixture(900, 0)
X_new, _, TRUTH = mixture(1000, 1)


def assert_truthful(model):
    """Without a learning curve, the level of EU is assumed, and held to a wider limit."""
    said, rows = model.predict(X_new), np.arange(len(X_new))
    total, aleatoric, epistemic = model.predict_uncertainty(X_new)
    belief = model.predict_distribution(X_new)
    lower, upper = (end[rows, said] for end in belief.interval(0.9))
    assert total.mean() == pytest.approx(1 - TRUTH[rows, said].mean(), abs=0.05)
    most = 2 if model.audit_.spread == "assumption" else 1.6
    assert 0.7 < epistemic.mean() / belief.distance_from(TRUTH).mean() < most
    assert np.mean((lower <= TRUTH[rows, said]) & (TRUTH[rows, said] <= upper)) > 0.75
    assert np.abs(aleatoric - 1 + TRUTH.max(axis=1)).mean() < 0.1


@pytest.mark.parametrize("family", FAMILIES, ids=lambda model: type(model).__name__)
def test_every_family_unfrozen_and_frozen(family):
    model = UncertaintyClassifier(family, random_state=0).fit(X, y)
    assert_truthful(model)
    frozen = UncertaintyClassifier(FrozenEstimator(model.estimator_), random_state=0)
    assert_truthful(frozen.fit(*mixture(700, 2)[:2]))
    assert not frozen.seen_


@pytest.mark.parametrize("family", [forest(), FAMILIES[3], KNeighborsClassifier(1)])
@pytest.mark.parametrize("rows", [slice(None), np.random.default_rng(0).permutation(900)[:700]])
def test_a_frozen_model_s_own_training_rows_are_found_out(family, rows):
    frozen = FrozenEstimator(clone(family).fit(X, y))
    model = UncertaintyClassifier(frozen, random_state=0).fit(X[rows], y[rows])
    assert model.seen_
    assert_truthful(model)
    fooled = model.set_params(seen=False).fit(X[rows], y[rows])
    assert fooled.predict_uncertainty(X_new).total.mean() < 0.15


def test_refits_are_audited_out_of_bag():
    model = UncertaintyClassifier(LogisticRegression(), method="bootstrap", random_state=0)
    assert_truthful(model.fit(X, y))


def test_the_members_have_exactly_the_mean_and_measures_that_are_reported():
    model = UncertaintyClassifier(forest(), random_state=0).fit(X, y)
    belief = model.predict_distribution(X_new * 1.5)
    rebuilt = Empirical(belief.probabilities, weights=belief.weights)
    assert_allclose(rebuilt.mean(), model.predict_proba(X_new * 1.5), atol=1e-14)
    assert_allclose(quantify(rebuilt), model.predict_uncertainty(X_new * 1.5), atol=1e-11)


def test_noise_goes_to_aleatoric_and_more_rows_lower_epistemic():
    def means(rows, labels):
        model = UncertaintyClassifier(random_state=0).fit(rows, labels)
        return np.mean(model.predict_uncertainty(X_new), axis=1)

    rng, before = np.random.default_rng(0), means(X, y)
    rise = means(X, np.where(rng.random(900) < 0.2, (y + rng.integers(1, 3, 900)) % 3, y)) - before
    assert rise[1] > max(3 * rise[2], 0.08)
    assert means(X, mixture(900, 0)[2].argmax(axis=1))[1] < 0.05
    assert means(X[:100], y[:100])[2] > 1.3 * before[2]


def test_two_muddled_classes_are_noise_though_all_others_are_sharp():
    rng = np.random.default_rng(0)
    kinds = rng.integers(8, size=2000)
    rows = 6 * np.eye(8)[kinds] + rng.normal(size=(2000, 8))
    labels = np.where(kinds < 2, rng.integers(2, size=2000), kinds)
    model = UncertaintyClassifier(random_state=0).fit(rows[:1500], labels[:1500])
    _, proba, (_, aleatoric, epistemic), _ = model.assess(rows[1500:][kinds[1500:] < 2])
    assert np.median(aleatoric) > np.median(epistemic)
    distance = np.abs(proba - np.where(np.arange(8) < 2, 0.5, 0)).sum(axis=1).mean() / 2
    assert 0.5 < epistemic.mean() / distance < 2.5


@pytest.mark.parametrize("seed", range(4))
def test_ten_rows_leave_much_unknown(seed):
    rows, labels, _ = two_gaussians(300, seed)
    model = UncertaintyClassifier(random_state=0).fit(rows[:10], labels[:10])
    assert model.predict_uncertainty(rows).epistemic.mean() > 0.09


@pytest.mark.parametrize("family", [None, forest(class_weight="balanced"), LogisticRegression()])
@pytest.mark.parametrize("rate", [0.003, 0.03])
def test_a_rare_class_keeps_its_rate_and_its_ranking_on_discrete_features(family, rate):
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=(8000, 5))
    labels = rng.random(8000) < rate * np.where(flags[:, 0], 1.8, 0.2)
    proba = UncertaintyClassifier(family, random_state=0).fit(flags, labels).predict_proba(flags)
    assert proba[:, 1].mean() == pytest.approx(labels.mean(), rel=0.2)
    assert proba[flags[:, 0] == 1, 1].mean() > 2 * proba[flags[:, 0] == 0, 1].mean()


@pytest.mark.parametrize("family", [None, KNeighborsClassifier(1)])
@pytest.mark.parametrize(("jitter", "is_declared"), [(0, False), (0.15, True)])
def test_repeat_visits_do_not_hide_the_noise(family, jitter, is_declared):
    rng, patients = np.random.default_rng(0), np.arange(1600) // 4
    rows = rng.normal(size=(1000, 5))
    chance = expit(2 * rows[:, 0])
    labels = rng.random(1000) < chance
    visits = rows[patients] + rng.normal(0, jitter, (1600, 5))
    model = UncertaintyClassifier(family, random_state=0)
    model.fit(visits, labels[patients], groups=patients if is_declared else None)
    noise = np.minimum(chance, 1 - chance)[400:].mean()
    assert model.predict_uncertainty(rows[400:]).aleatoric.mean() == pytest.approx(noise, abs=0.06)


def test_target_encoding_does_not_leak_into_the_audit():
    rng = np.random.default_rng(0)
    names, labels = rng.integers(400, size=(800, 2)), rng.integers(2, size=800)
    model = UncertaintyClassifier(make_pipeline(TargetEncoder(), forest()), random_state=0)
    assert model.fit(names, labels).predict_uncertainty(names[:, ::-1]).aleatoric.mean() > 0.35


@pytest.mark.parametrize("family", [forest(60), GaussianNB()])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scale_of_weights_does_not_matter(family, scale):
    model = UncertaintyClassifier(family, random_state=0)
    expected = np.mean(model.fit(X, y).predict_uncertainty(X_new), axis=1)
    found = model.fit(X, y, sample_weight=np.full(900, scale)).predict_uncertainty(X_new)
    assert_allclose(np.mean(found, axis=1), expected, atol=0.015)


def test_the_surest_rows_are_sure_where_the_columns_overrule_the_model():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=14_000)
    X = rng.normal(size=(14_000, 2)) + np.outer(2 * y - 1, [1, 0])
    model = UncertaintyClassifier(forest(30), random_state=0).fit(X[:4000], y[:4000])
    far = X[4000:][np.abs(X[4000:, 0]) > 2]  # The Bayes error of these is 0.007.
    assert model.predict_uncertainty(far).total.mean() < 0.025
