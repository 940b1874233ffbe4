import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_wuq import (
    Empirical,
    RejectionClassifier,
    UncertaintyClassifier,
    UncertaintyTransformer,
    cross_val_uncertainty,
    decide,
)
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.metrics import make_uncertainty_scorer, rejection_report
from tests.helpers import forest, mixed_frame, preprocess, two_gaussians

X, y, _ = two_gaussians(1500)
X_new, y_new, _ = two_gaussians(4000, seed=1)


class Given(ClassifierMixin, BaseEstimator):
    """Reads its members' probabilities of class 1 from the features, and notes what it saw."""

    def fit(self, X, y, sample_weight=None):
        self.classes_, self.seen_ = np.unique(y), X
        return self

    def predict_distribution(self, X):
        p = np.asarray(X)[:, :2]
        return Empirical(np.stack([1 - p, p], axis=2))


FROZEN = FrozenEstimator(Given().fit(None, [0, 1]))
SURE, NOISY, UNKNOWN = [0.99, 0.99], [0.6, 0.6], [0.05, 0.99]


@pytest.mark.parametrize(
    ("options", "reasons"),
    [
        ({"threshold": 0.2}, ["", "aleatoric", "epistemic"]),
        ({"threshold": 0.4}, ["", "", "epistemic"]),
        ({"threshold": 0.02, "kind": "aleatoric"}, ["", "aleatoric", "aleatoric"]),
        ({"threshold": 0.2, "kind": "epistemic"}, ["", "", "epistemic"]),
        ({"threshold": {"aleatoric": 0.02, "epistemic": 0.2}}, ["", "aleatoric", "epistemic"]),
        ({"threshold": 0.9, "measure": "entropy"}, ["", "aleatoric", "epistemic"]),
    ],
)
def test_thresholds_and_reasons(options, reasons):
    rows = [SURE, NOISY, UNKNOWN]
    decision = RejectionClassifier(Given(), **options).fit(rows, [1, 0, 1]).decide(rows)
    assert list(decision.reason) == reasons
    assert list(decision.accepted) == [not reason for reason in reasons]
    assert list(decision.label) == [-1 if reason else 1 for reason in reasons]


@pytest.mark.parametrize(
    ("classes", "marker", "expected"),
    [
        (["a", "b"], "auto", "rejected"),
        (["a", "b"], "abstain", "abstain"),
        (["rejected", "z"], "auto", "rejected_"),
        ([-1, 1], "auto", -2),
        (np.uint8([0, 255]), "auto", -1),
        ([False, True], "auto", -1),
        ([0, 1], "refer", "refer"),
        (["a", "b"], None, None),
    ],
)
def test_the_marker_is_whole_and_no_class(classes, marker, expected):
    rejector = RejectionClassifier(Given(), threshold=0.2, reject_label=marker)
    model = make_pipeline("passthrough", rejector).fit([SURE, NOISY], classes)
    assert model.predict([SURE, NOISY]).tolist() == [classes[1], expected]
    assert rejector.reject_label_ == expected
    assert model.score([SURE, NOISY], [classes[1]] * 2) == 0.5


@pytest.mark.parametrize("coverage", [0.3, 0.8, 1])
def test_coverage_is_met_though_scores_are_tied(coverage):
    tied = UncertaintyClassifier(forest(4), smoothing=None, novelty=None)
    model = RejectionClassifier(tied, coverage=coverage, calibration_size=0.7, random_state=0)
    accepted = model.fit(X, y).decide(X_new).accepted
    assert accepted.mean() == pytest.approx(coverage, abs=0.04)
    assert_array_equal(model.decide(X_new[::-7]).accepted, accepted[::-7])


class AlwaysOne(Given):
    def predict(self, X):
        return np.ones(len(X), int)


@pytest.mark.parametrize("measure", [None, "entropy"])
def test_a_label_that_the_probabilities_contradict_is_disputed(measure):
    model = RejectionClassifier(AlwaysOne(), threshold=0.2, measure=measure).fit([SURE] * 2, [0, 1])
    rows = [SURE, NOISY, [0.35, 0.63], [0.4, 0.4], [0.1, 0.1], [0, 0.02], [0, 0.98]]
    reasons = ["", "aleatoric", "aleatoric", "disputed", "disputed", "disputed", "epistemic"]
    assert list(model.decide(rows).reason) == reasons


def test_a_label_that_is_merely_cheaper_is_not_disputed():
    model = RejectionClassifier(FROZEN, threshold=0.2, measure=Wasserstein(cost=[[0, 1], [9, 0]]))
    model.fit([SURE, NOISY], [0, 1])
    assert model.assess([[0.3, 0.3]]).labels == 1
    assert model.decide([[0.3, 0.3]]).reason == "aleatoric"


@pytest.mark.parametrize(("classes", "marker"), [(["a", "b"], "rejected"), ([False, True], -1)])
def test_decisions_become_json(classes, marker):
    model = RejectionClassifier(Given(), threshold=0.2).fit([SURE, NOISY], classes)
    frame = model.decide([SURE, NOISY]).to_frame(index=["x", "y"])
    first, second = json.loads(json.dumps(frame.to_dict("index"))).values()
    assert (first["label"], first["accepted"], first["reason"]) == (classes[1], True, "")
    assert second == {"label": marker, "accepted": False, "reason": "aleatoric"} | {
        kind: pytest.approx(value)
        for kind, value in [("total", 0.4), ("aleatoric", 0.4), ("epistemic", 0)]
    }


def test_weights_count_towards_coverage():
    rows = np.linspace(0.99, 0.51, 1000)[:, None].repeat(2, axis=1)
    weights = np.repeat([3, 1], 500)
    model = RejectionClassifier(FROZEN, coverage=0.75).fit(rows, y[:1000], sample_weight=weights)
    assert model.decide(rows).accepted.mean() == pytest.approx(0.5, abs=0.01)


def test_risk_from_end_to_end():
    model = RejectionClassifier(forest(), risk=0.1, confidence=0.98, random_state=0).fit(X, y)
    label, accepted, _, _ = model.decide(X_new)
    assert accepted.mean() > 0.5
    assert (label != y_new)[accepted].mean() < 0.1


def test_what_cannot_be_certified_is_rejected_with_advice():
    with pytest.warns(UserWarning, match=r"(?s)^Every row.*takes 230 .*certified risk=0\.\d+"):
        model = RejectionClassifier(GaussianNB(), risk=0.01, random_state=0).fit(X[:300], y[:300])
    assert not model.decide(X_new).accepted.any()


def test_copies_of_a_patient_count_once():
    groups = np.arange(200) // 10
    rows, labels = np.array([SURE] * 200), np.ones(200, int)
    model = RejectionClassifier(FROZEN, risk=0.1, seen=False)
    assert model.fit(rows, labels).decide(rows).accepted.all()
    with pytest.warns(UserWarning, match="from 20 calibration rows"):
        model.fit(rows, labels, groups=groups)


@pytest.mark.parametrize("routing", [False, True])
def test_the_split_is_stratified_and_keeps_groups_whole(routing):
    groups = np.arange(400) // 4
    rows, labels = np.c_[np.full((400, 2), 0.7), groups], groups % 10 == 0
    with config_context(enable_metadata_routing=routing):
        model = RejectionClassifier(Given(), random_state=0).fit(rows, labels, groups=groups)
    seen, sizes = np.unique(model.estimator_.seen_[:, 2], return_counts=True)
    assert (len(seen), set(sizes), np.sum(seen % 10 == 0)) == (70, {4}, 7)


def test_rows_that_tune_a_frozen_forest_do_not_certify():
    frozen = FrozenEstimator(forest().fit(X, y))
    with pytest.warns(UserWarning, match="from (299|300|301) calibration rows"):
        RejectionClassifier(frozen, risk=0.001).fit(X_new[:400], y_new[:400])
    untuned = UncertaintyClassifier(frozen, smoothing=10, novelty=None)
    with pytest.warns(UserWarning, match="from 400 calibration rows"):
        RejectionClassifier(untuned, risk=0.001).fit(X_new[:400], y_new[:400])


@pytest.mark.parametrize("model", [forest(), UncertaintyClassifier(n_members=8)])
def test_a_frozen_forest_s_training_rows_are_refused(model):
    frozen = FrozenEstimator(clone(model).fit(X, y))
    both = np.r_[X_new[:500], X[:0:-1]], np.r_[y_new[:500], y[:0:-1]]
    for use in (RejectionClassifier(frozen).fit, UncertaintyTransformer(frozen).fit_transform):
        for rows in [(X, y), both]:
            with pytest.raises(ValueError, match="held-out rows"):
                use(*rows)
    with pytest.raises(ValueError, match="held-out rows"):
        cross_val_uncertainty(frozen, X, y)
    assert RejectionClassifier(frozen).fit(X_new[:2900], y_new[:2900]).threshold_ > 0


def test_identical_rows_that_spoil_the_coverage_are_reported():
    with pytest.warns(UserWarning, match="about 50%, not 60%"):
        RejectionClassifier(FROZEN, coverage=0.6).fit([SURE, NOISY] * 100, y[:200])


def test_a_search_does_not_reward_abstaining():
    rejector = RejectionClassifier(GaussianNB(), random_state=0)
    search = GridSearchCV(rejector, {"coverage": [0.1, 0.5, 0.95]}).fit(X, y)
    assert search.best_params_ == {"coverage": 0.95}


@pytest.mark.parametrize(
    ("options", "params", "message"),
    [
        ({"risk": 0.1, "coverage": 0.5}, {}, "at most one"),
        ({"risk": 5}, {}, "risk must"),
        ({"coverage": 0}, {}, "coverage must"),
        ({"threshold": np.nan}, {}, "threshold must"),
        ({"threshold": {"noise": 0.1}}, {}, r"key 'noise', but .* 'novelty'"),
        ({"reject_label": 1}, {}, "not among the classes"),
        ({"risk": 0.1}, {"sample_weight": y + 1}, "unweighted"),
        ({"shuffle": False}, {"sample_weight": np.arange(1500) < 900}, "every calibration row"),
        ({}, {"groups": y[:5]}, "one per row"),
    ],
)
def test_bad_options_are_refused(options, params, message):
    model = RejectionClassifier(GaussianNB(), **options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **params)
    assert not hasattr(model, "estimator_")


def test_the_whole_job_on_a_mixed_frame():
    (frame, labels), (new, truth) = mixed_frame(1500), mixed_frame(2000, seed=1)
    inner = make_pipeline(preprocess(), StandardScaler(), UncertaintyClassifier(forest()))
    grid = {"uncertaintyclassifier__estimator__min_samples_leaf": [1, 10]}
    search = GridSearchCV(inner, grid, cv=2, scoring=make_uncertainty_scorer("neg_aurc"))
    model = make_pipeline(RejectionClassifier(search, risk=0.12, random_state=0)).fit(frame, labels)

    decision = decide(pickle.loads(pickle.dumps(model)), new)
    assert_array_equal(decision.label, model.predict(new))
    report = rejection_report(truth, decision)
    assert report.overall_error < 0.12
    assert 0.3 < report.overall_coverage < 1
    assert set(decision.reason[~decision.accepted]) <= {"aleatoric", "epistemic"}


@pytest.mark.parametrize("target", [{"coverage": 0.8}, {"risk": 0.2}])
@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_repeatable_model_gets_the_same_thresholds_without_a_seed(is_frozen, target):
    X, y, _ = two_gaussians(1500)
    model = LogisticRegression()
    model = FrozenEstimator(model.fit(X[:300], y[:300])) if is_frozen else model
    first, second = (RejectionClassifier(model, **target).fit(X[300:], y[300:]) for _ in range(2))
    assert first.threshold_ == second.threshold_
