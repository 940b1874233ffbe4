"""Promises per class and per segment, and the ways in which they could be void, end to end."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_wuq import PrecomputedClassifier, RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.metrics import rejection_report
from sklearn_wuq.plot import UncertaintyScatterDisplay
from tests.helpers import classes_data, forest, two_gaussians
from tests.rejection.worlds import Oracle, payments, rejector

X, y = payments(6000)
X_new, y_new = payments(40_000, seed=1)


def test_each_segment_keeps_its_promises_with_the_model_s_labels():
    model = rejector(recall=0.8, precision={1: 0.4}, risk=0.04, by="region", confidence=0.95)
    decision = pickle.loads(pickle.dumps(model.fit(X, y))).decide(X_new)
    assert_array_equal(decision.label[decision.accepted], X_new["p"][decision.accepted] > 0.5)
    for part in rejection_report(y_new, decision, by=X_new["region"]).segments.values():
        assert part.recall.min() >= 0.8
        assert part.precision[1] >= 0.4
        assert part.overall_error <= 0.04
        assert part.overall_coverage > 0.6
    limits = [model.threshold_[r][int(p > 0.5)] for p, r in X_new.itertuples(index=False)]
    assert_array_equal(decision.accepted, decision.uncertainty.total <= limits)
    assert_array_equal(model.predict(X_new[::-9]), decision.label[::-9])

    frame = model.certificate_.to_frame()
    assert list(frame["promise"]) == ["risk", "precision", "recall", "recall"] * 2
    assert list(frame["class"][:4]) == [None, 1, 0, 1]
    assert len(str(model.certificate_).splitlines()) == 2 + 8
    ax = UncertaintyScatterDisplay.from_estimator(model, X_new[:99], y_new[:99]).ax_
    assert len(ax.collections[-1].get_offsets()) == np.sum(~decision.accepted[:99])


@pytest.mark.parametrize("labels", [("fine", "fraud"), (False, True), (-1, 1), (2.0, 7.0)])
def test_labels_of_any_type_are_keys(labels):
    expected = rejector(recall={1: 0.8}).fit(X, y).accept(X_new)
    model = rejector(labels, recall={labels[1]: 0.8}).fit(*payments(6000, labels=labels))
    assert_array_equal(model.accept(X_new), expected)
    assert list(model.threshold_) == list(labels)


def test_segments_are_the_same_however_they_are_named_or_stored():
    codes = np.where(X["region"] == "south", np.nan, 1)
    texts = X.assign(region=X["region"].where(codes == 1))
    expected = rejector(recall=0.8, by="region").fit(X, y).accept(X)
    for rows, by in [
        (np.c_[X["p"], codes], 1),
        (np.c_[X["p"], codes].tolist(), -1),
        (texts.astype({"region": "category"}), ["region"]),
        (texts.astype({"region": "string"}).assign(one=1), ["region", 2]),
        (pl.DataFrame({"p": X["p"].to_numpy(), "region": codes}), "region"),
        (X, lambda rows: rows["region"] != "north"),
    ]:
        assert_array_equal(rejector(recall=0.8, by=by).fit(rows, y).accept(rows), expected)


def test_coverage_holds_within_each_segment():
    model = rejector(coverage=0.7, by="region").fit(X, y)
    shares = pd.Series(model.accept(X_new)).groupby(X_new["region"]).mean()
    assert shares.to_numpy() == pytest.approx(0.7, abs=0.025)
    assert model.threshold_["north"] < model.threshold_["south"]


def test_a_small_segment_is_rejected_alone_and_a_new_one_as_epistemic():
    rows = X.assign(region=np.where(np.arange(6000) < 30, "island", X["region"]))
    with pytest.warns(UserWarning, match=r"segment 'island'.* from 30 .* rows would do"):
        model = rejector(risk=0.03, by="region").fit(rows, y)
    asked = pd.DataFrame({"p": 1e-4, "region": ["north", "south", "island", "moon", None]})
    assert list(model.decide(asked).reason) == ["", "", "uncertified", "epistemic", "epistemic"]
    assert list(model.certificate_.to_frame()["certified"]) == [False, True, True]


def test_a_rare_label_is_rejected_alone_and_the_rows_advised_would_do():
    with pytest.warns(UserWarning, match="with that label .* precision=0.6 for class 1"):
        model = rejector(precision=0.6).fit(X[:200], y[:200])
    assert set(model.predict(X_new)) == {-1, 0}
    assert model.accept(X_new).mean() > 0.9
    needed = int(model.certificate_.lines[1].rows_needed)
    assert 1 in model.fit(X[:needed], y[:needed]).predict(X_new)


def test_recall_of_a_class_without_rows_can_only_be_kept_by_rejecting():
    with pytest.warns(UserWarning, match="recall=0.8 for class 1 .* a dict without it"):
        model = rejector(recall=0.8).fit(X[y == 0], y[y == 0])
    assert 0 not in model.predict(X_new)
    assert rejector(recall={0: 0.8}).fit(X[y == 0], y[y == 0]).accept(X_new).mean() > 0.95


def test_a_risk_that_gives_up_on_a_class_says_so():
    with pytest.warns(UserWarning, match=r"giving up on a class.*recall=\{1: 0.8\}"):
        rejector(risk=0.05).fit(*payments(6000, rate=0.015))
    rejector(risk=0.05, recall={1: 0.8}).fit(*payments(6000, rate=0.015))


class TwoLabels(Oracle):
    """Knows only the labels 0 and 1, and tells them apart perfectly."""

    def fit(self, X, y):
        return super().fit(X, [0, 1])

    def predict_distribution(self, X):
        return super().predict_distribution(expit(X - 5))


def test_classes_of_one_row_count_as_errors():
    rows, labels, _ = two_gaussians(1500)
    rows[:, 0] += 10 * labels
    labels = np.where(np.arange(1500) % 8, labels, 2 + np.arange(1500))
    with pytest.warns(UserWarning, match="risk=0.05 cannot be certified"):
        RejectionClassifier(TwoLabels(), risk=0.05, random_state=0).fit(rows, labels)


def test_stored_scores_can_be_certified():
    stored = PrecomputedClassifier("p", [0, 1])
    model = RejectionClassifier(stored, recall=0.8, by="region", confidence=0.98, random_state=0)
    decision = model.set_params(seen=False).fit(X, y).decide(X_new)
    for part in rejection_report(y_new, decision, by=X_new["region"]).segments.values():
        assert part.recall.min() >= 0.8
        assert part.overall_coverage > 0.6


def test_each_segment_may_have_its_own_risk():
    risks = {"south": 0.03, "north": 0.01}
    model = rejector(risk=risks, recall={1: 0.6}, by="region", confidence=0.95).fit(X, y)
    parts = rejection_report(y_new, model.decide(X_new), by=X_new["region"]).segments
    for region, risk in risks.items():
        assert risk / 3 < parts[region].overall_error <= risk
    lines = model.certificate_.to_frame().query("promise == 'risk'")
    assert dict(zip(lines["segment"], lines["target"], strict=True)) == risks


def test_a_certificate_says_what_it_rests_on_and_keeps_text_as_text():
    rows = X.assign(region=X["region"].replace("south", "<b>$south$"))
    with pytest.warns(UserWarning, match="No sign"):
        guessed = rejector(risk=0.03, by="region", seen="auto").fit(rows, y).certificate_
    assert "no sign found" in str(guessed)
    assert guessed._repr_html_().count("<tr>") == 3
    assert "&lt;b&gt;" in guessed._repr_html_()
    assert "no sign" not in str(rejector(risk=0.03, seen=False).fit(X, y).certificate_)
    assert "no sign" not in str(RejectionClassifier(Oracle(), recall=0.7).fit(X, y).certificate_)


def test_rows_in_time_order_calibrate_on_the_last():
    model = RejectionClassifier(Oracle(), recall=0.8, shuffle=False).fit(X, y)
    assert_array_equal(model.estimator_.seen_.index, np.arange(4200))


@pytest.mark.parametrize("target", [{"risk": 0.2}, {"coverage": 0.8}])
def test_rows_that_a_frozen_model_has_seen_are_refused(target):
    rows, labels, _ = two_gaussians(1200)
    old, new = (rows[:600], labels[:600]), (rows[600:], labels[600:])
    booster = FrozenEstimator(HistGradientBoostingClassifier().fit(*old))
    audited = FrozenEstimator(
        UncertaintyClassifier(FrozenEstimator(GaussianNB().fit(*new))).fit(*old)
    )
    for model in (
        booster,
        CalibratedClassifierCV(booster),
        UncertaintyClassifier(booster),
        audited,
    ):
        with pytest.raises(ValueError, match=r"trained on.*held-out rows"):
            RejectionClassifier(model, **target, random_state=0).fit(*old)
    with pytest.raises(ValueError, match="trained on"):
        RejectionClassifier(booster, **target, seen=True).fit(*new)
    for options, given in [({"seen": False}, old), ({}, new)]:
        model = RejectionClassifier(booster, **target, **options, random_state=0).fit(*given)
        assert model.accept(rows).any()


@pytest.mark.parametrize(
    "target",
    [
        {"risk": 0.3},
        {"recall": {1: 0.5}},
        {"precision": {0: 0.6}},
        {"coverage": 0.999},
        {"kind": "aleatoric"},
    ],
)
def test_rows_of_which_nothing_is_known_are_rejected(target):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    texts = [" ".join(f"w{k}" for k in rng.integers(25 * c, 25 * c + 30, size=7)) for c in labels]
    reader = make_pipeline(TfidfVectorizer(), LogisticRegression())
    table = rng.normal(size=(400, 2)) + 5 * labels[:, None]
    for inner, rows, strange in [
        (reader, texts, ["qzx vvkp", ""]),
        (None, table, table[:2] * np.nan),
    ]:
        model = RejectionClassifier(inner, **target, random_state=0).fit(rows, labels)
        assert list(model.decide(strange).reason) == ["epistemic"] * 2
        assert list(model.predict(strange)) == [-1, -1]
        assert model.accept(rows).mean() > 0.8


def test_deciding_on_the_total_never_solves_for_the_epistemic_part():
    rows, labels = classes_data(900)
    measure = Wasserstein(cost=[[0, 1, 4], [2, 0, 1], [5, 1, 0]])
    model = RejectionClassifier(GaussianNB(), recall=0.6, measure=measure, random_state=0)
    assessment = model.fit(rows, labels).assess(rows, ["total"])
    assert np.isnan(assessment.uncertainty.epistemic).all()
    assert_array_equal(model.accept(rows, assessment), model.decide(rows).accepted)


def test_precomputed_distances_give_what_the_features_give():
    rows, labels = classes_data(500)
    model = UncertaintyClassifier(KNeighborsClassifier(15), smoothing=None, novelty=None)
    expected = RejectionClassifier(model, shuffle=False).fit(rows[:400], labels[:400])
    distances = pairwise_distances(rows, rows[:400])
    found = RejectionClassifier(model.set_params(estimator__metric="precomputed"), shuffle=False)
    found.fit(distances[:400], labels[:400])
    assert_array_equal(found.predict_proba(distances[400:]), expected.predict_proba(rows[400:]))
    assert 0.75 < found.accept(distances[400:]).mean() < 1
    with pytest.raises(ValueError, match="expecting 400 features"):
        found.predict(distances[:, :280])


def test_it_round_trips_through_skops():
    skops = pytest.importorskip("skops.io")
    rows = np.c_[X["p"], np.where(X["region"] == "south", np.nan, 1), np.arange(6000) % 2]
    model = RejectionClassifier(forest(5), recall={1: 0.5}, by=[1, 2], random_state=0).fit(rows, y)
    stored = skops.dumps(model)
    again = skops.loads(stored, trusted=skops.get_untrusted_types(data=stored))
    assert_array_equal(again.predict(rows), model.predict(rows))
    assert (again.threshold_, str(again.certificate_)) == (
        model.threshold_,
        str(model.certificate_),
    )


@pytest.mark.parametrize(
    ("options", "params", "message"),
    [
        ({"recall": {"1": 0.8}}, {}, r"names \['1'\], but the classes are \[0, 1\]"),
        ({"recall": {}}, {}, "recall must"),
        ({"precision": {1: 80}}, {}, "precision must"),
        ({"precision": [0.8, 0.9]}, {}, "precision must"),
        ({"recall": 0.8, "coverage": 0.9}, {}, "at most one"),
        ({"recall": 0.8}, {"sample_weight": y + 1}, "unweighted"),
        ({"risk": 0.1}, {"groups": X["region"]}, "by="),
        ({"risk": {"north": 0.1}}, {}, "needs by="),
        ({"risk": {"north": 0.1}, "by": "region"}, {}, r"no rate for the segments \['south'\]"),
        ({"risk": {"north": 0.1, "south": 5}, "by": "region"}, {}, "risk must"),
        ({"by": "country"}, {}, "no column 'country'"),
        ({"by": X["region"]}, {}, "make them a column"),
        ({"by": lambda rows: [1, 2]}, {}, "each of the 6000 rows"),
        ({"shuffle": "no"}, {}, "shuffle must"),
        ({"seen": "yes"}, {}, "seen must"),
    ],
)
def test_bad_options_are_refused(options, params, message):
    with pytest.raises(ValueError, match=message):
        rejector(**options).fit(X, y, **params)


def test_a_class_without_calibration_rows_is_not_blamed_on_the_model():
    X, y = make_blobs(1500, centers=[[0, 0], [10, 0], [0, 10]], random_state=0)
    frozen, rows = FrozenEstimator(LogisticRegression().fit(X[:600], y[:600])), y[600:] < 2
    with pytest.warns(UserWarning, match="No row has|no such rows") as caught:
        RejectionClassifier(frozen, recall={2: 0.9}, seen=False).fit(X[600:][rows], y[600:][rows])
    assert "better features" not in str(caught[-1].message)
    assert "recertify" in str(caught[-1].message)
