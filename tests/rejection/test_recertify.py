"""New thresholds from the labels of a review queue."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB

from sklearn_wuq import RejectionClassifier
from sklearn_wuq.metrics import rejection_report
from tests.helpers import two_gaussians
from tests.rejection.worlds import payments, queue, rejector, true_risk, uniform


def test_a_risk_is_restored_after_the_labels_have_changed():
    rng = np.random.default_rng(0)
    first = rejector(risk=0.15, confidence=0.8).fit(*uniform(3000, rng))
    assert true_risk(first, flipped=0.05)[0] > 0.16
    found = []
    for seed in range(60):
        X, y, chances = queue(first, *uniform(25_000, rng, flipped=0.05), rng)
        model = copy.copy(first).set_params(random_state=seed)
        found.append(true_risk(model.recertify(X, y, label_probability=chances), flipped=0.05))
    risks, coverages = np.transpose(found)
    assert np.mean(risks > 0.15) < 0.3
    assert coverages.mean() > 0.35  # The best possible is 0.44.


def test_a_recall_holds_in_each_segment_where_a_plain_fit_breaks_it():
    def recalls(model):
        parts = rejection_report(y_new, model.decide(X_new), by=X_new["region"]).segments
        return [part.recall[1] for part in parts.values()]

    rng, (X_new, y_new) = np.random.default_rng(0), payments(100_000, seed=1)
    first, found = rejector(recall={1: 0.85}, by="region").fit(*payments(6000)), []
    for seed in range(2, 17):
        X, y, chances = queue(first, *payments(30_000, seed), rng)
        found.append(recalls(copy.copy(first).recertify(X, y, label_probability=chances)))
    assert np.mean(np.min(found, axis=1) < 0.85) <= 0.27
    assert min(recalls(copy.copy(first).fit(X, y))) < 0.85


def test_a_coverage_is_a_share_of_all_rows_and_not_of_the_labelled():
    rng = np.random.default_rng(0)
    model = rejector(coverage=0.5).fit(*uniform(1000, rng))
    X, y, chances = queue(model, *uniform(20_000, rng), rng)
    model.set_params(coverage=0.7).recertify(X, y, label_probability=chances)
    assert true_risk(model)[1] == pytest.approx(0.7, abs=0.02)


def test_a_segment_whose_rows_are_all_labelled_loses_none():
    (X, y), model = payments(9000), rejector(recall={0: 0.9}, by="region").fit(*payments(3000, 1))
    is_south = (X["region"] == "south").to_numpy()
    model.recertify(X, y, label_probability=np.where(is_south, 1, 0.2))
    assert [line.rows for line in model.certificate_.lines] == [
        np.sum(~is_south & (y == 0)),
        np.sum(is_south & (y == 0)),
    ]


X, y, _ = two_gaussians(1500)
X_new, y_new, _ = two_gaussians(3000, seed=1)


def test_the_model_stays_and_a_threshold_can_become_a_promise():
    model = RejectionClassifier(GaussianNB(), threshold=0.3, random_state=0).fit(X, y)
    inner, proba = model.estimator_, model.predict_proba(X_new)
    with pytest.raises(ValueError, match="nothing to certify"):
        model.recertify(X_new, y_new, label_probability=1)
    model.set_params(threshold=None, risk=0.1).recertify(X_new, y_new, label_probability=1)
    assert model.estimator_ is inner
    assert_array_equal(model.predict_proba(X_new), proba)
    assert model.certificate_.lines[0].certified
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_new), model.predict(X_new))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ((X, y), {}, "trained on"),
        ((X_new, y_new.astype(str)), {}, "No label in y"),
        ((X_new[:0], y_new[:0]), {}, "no rows"),
        ((X_new, y_new), {"groups": y_new}, "only 2 values"),
        *(
            ((X_new, y_new), {"label_probability": value}, "label_probability must")
            for value in (0, 10, np.nan, None, "all", [0.5, 1], y_new == 1)
        ),
    ],
)
def test_a_failure_changes_nothing(rows, options, message):
    model = RejectionClassifier(GaussianNB(), risk=0.12, random_state=0).fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.recertify(*rows, **{"label_probability": 1} | options)
    assert pickle.dumps(model) == before


def test_it_needs_a_fit_and_the_chances():
    with pytest.raises(NotFittedError):
        RejectionClassifier(risk=0.1).recertify(X, y, label_probability=1)
    with pytest.raises(TypeError, match="label_probability"):
        RejectionClassifier(risk=0.1).recertify(X, y)
