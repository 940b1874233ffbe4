"""What a rejector passes on to its model, and what it takes from the novelty score."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_wuq import (
    BayesianLogisticRegression,
    RejectionClassifier,
    UncertaintyClassifier,
    novelty_score,
)
from sklearn_wuq.plot import UncertaintyScatterDisplay
from tests.helpers import two_gaussians
from tests.rejection.worlds import rejector, true_risk

X, y, _ = two_gaussians(2000)
X_new, y_new, _ = two_gaussians(6000, seed=1)


def test_a_promise_is_about_one_vote_and_not_about_the_majority():
    rng, found = np.random.default_rng(0), []
    for seed in range(60):
        p, n_votes = rng.random(1500), rng.integers(1, 50, 1500)
        ones = rng.binomial(n_votes, p)
        model = rejector(risk=0.15, confidence=0.8).set_params(random_state=seed)
        found.append(true_risk(model.fit(p[:, None], votes=np.c_[n_votes - ones, ones])))
    risks, coverages = np.transpose(found)
    assert np.mean(risks > 0.15) <= 0.3
    assert coverages.mean() > 0.48  # The best possible is 0.6.


@pytest.mark.parametrize(
    ("inner", "routing"),
    [
        (LogisticRegression(), False),
        (None, True),
        (make_pipeline(StandardScaler(), UncertaintyClassifier(LogisticRegression())), False),
        (BayesianLogisticRegression(), False),
        (FrozenEstimator(LogisticRegression().fit(X, np.array(["no", "yes"])[y])), False),
    ],
)
def test_the_model_learns_from_all_votes(inner, routing):
    rows, chance = X_new[:600], expit(2 * X_new[:, 0])
    yes = np.random.default_rng(0).binomial(40, chance[:600])
    model = RejectionClassifier(inner, coverage=0.5, random_state=0)
    with config_context(enable_metadata_routing=routing):
        model.fit(rows, votes=pd.DataFrame({"yes": yes, "no": 40 - yes}))
    assert list(model.classes_) == ["no", "yes"]
    assert np.abs(model.predict_proba(X_new)[:, 1] - chance).mean() < 0.035
    assert model.accept(X_new).mean() == pytest.approx(0.5, abs=0.1)


def test_an_array_of_votes_keeps_a_class_that_never_wins():
    votes = np.c_[3 * (1 - y), 3 * y, np.ones(2000)]
    labels = np.r_[3, y[1:] + 1]
    model = RejectionClassifier(LogisticRegression(), random_state=0).fit(X, labels, votes=votes)
    assert list(model.classes_) == [1, 2, 3]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_training_rows_make_seen_exact(is_wrapped):
    """Naive Bayes does not overfit, so no test could tell."""
    bare = FrozenEstimator(GaussianNB().fit(X, y))
    if is_wrapped:
        bare = FrozenEstimator(UncertaintyClassifier(bare).fit(X_new[5000:], y_new[5000:]))
    model, training = RejectionClassifier(bare, risk=0.12, by=2), {"X_train": X, "y_train": y}
    rows, new = (np.c_[each, np.arange(len(each)) % 2] for each in (X, X_new[:5000]))
    assert "no sign found" in str(model.fit(rows, y).certificate_)
    with pytest.raises(ValueError, match="trained on"):
        model.fit(rows, y, **training)
    assert "no sign" not in str(model.fit(new, y_new[:5000], **training).certificate_)
    with pytest.raises(ValueError, match="not frozen"):
        RejectionClassifier(GaussianNB()).fit(X, y, **training)


def test_training_rows_reach_the_model():
    bare, training = FrozenEstimator(GaussianNB().fit(X, y)), {"X_train": X, "y_train": y}
    alone = UncertaintyClassifier(bare, random_state=0)
    model = RejectionClassifier(alone, threshold=0.3).fit(X_new[:2000], y_new[:2000], **training)
    expected = clone(alone).fit(X_new[:2000], y_new[:2000], **training).novelty_score(X_new)
    assert_allclose(novelty_score(make_pipeline("passthrough", model), X_new), expected)


def test_a_threshold_on_novelty_rejects_as_epistemic():
    model = RejectionClassifier(GaussianNB(), threshold={"novelty": 0.95}, random_state=0).fit(X, y)
    decision, is_novel = model.decide(X_new), model.novelty_score(X_new) > 0.95
    assert_array_equal(decision.reason, np.where(is_novel, "epistemic", ""))
    assert is_novel.mean() == pytest.approx(0.05, abs=0.025)
    model.set_params(threshold={"novelty": 0.95, "total": 0.3}).fit(X, y)
    assert_array_equal(model.predict(X_new) < 0, is_novel | (decision.uncertainty.total > 0.3))
    UncertaintyScatterDisplay.from_estimator(model, X_new[:50], y_new[:50])

    with pytest.raises(ValueError, match="between 0 and 1"):
        model.set_params(threshold={"novelty": 99}).fit(X, y)
    without = UncertaintyClassifier(GaussianNB(), novelty=None)
    with pytest.raises(ValueError, match="no novelty score"):
        model.set_params(estimator=without, threshold={"novelty": 0.99}).fit(X, y)


def test_a_recall_of_an_unknown_label_rejects_its_rows():
    def requests(n):
        labels = rng.choice(4, n, p=[0.3, 0.3, 0.3, 0.1])
        return rng.normal(size=(n, 6)) + 4 * np.eye(4, 6)[labels], np.array(["a", "b", "c", "oos"])[
            labels
        ]

    rng = np.random.default_rng(0)
    rows, labels = requests(2000)
    bare = FrozenEstimator(LogisticRegression().fit(rows[labels != "oos"], labels[labels != "oos"]))
    model = RejectionClassifier(bare, recall={"oos": 0.9}, confidence=0.98, random_state=0)
    rows, labels = requests(10_000)
    accepted = model.fit(*requests(4000)).accept(rows)
    assert accepted[labels == "oos"].mean() < 0.1
    assert accepted[labels != "oos"].mean() > 0.75


def test_a_measure_given_to_the_rejector_is_as_one_given_to_its_model():
    votes = np.random.default_rng(0).binomial(5, 0.2 + 0.6 * np.eye(2)[y]) + np.eye(2, dtype=int)[y]
    inner = UncertaintyClassifier(LogisticRegression(), random_state=0)
    outer = RejectionClassifier(inner, threshold={"novelty": 0.9, "epistemic": 0.02})
    expected = clone(outer).set_params(estimator__measure="entropy").fit(X, votes=votes)
    found = clone(outer).set_params(measure="entropy").fit(X, votes=votes)
    assert_array_equal(found.decide(X_new).to_frame(), expected.decide(X_new).to_frame())
    assert found.estimator.measure == "wasserstein"

    frozen = FrozenEstimator(inner.fit(X, y))
    outer.set_params(estimator=frozen, measure="entropy").fit(X_new, y_new)
    assert_array_equal(outer.novelty_score(X_new), inner.novelty_score(X_new))
