"""Two versions of a model on the same rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import validation_report


def orders(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    codes = (rng.random((n_rows, 1)) > softmax(3 * X, axis=1).cumsum(axis=1)[:, :2]).sum(axis=1)
    return X, np.array(["keep", "hold", "drop"])[codes]


(X, y), (X_new, y_new) = orders(2000, 0), orders(1500, 1)
MODEL = UncertaintyClassifier(LogisticRegression(), random_state=0).fit(X, y)
FEW = X[:25], y[:25]


def figures(report):
    return report.to_frame("comparison").set_index("figure")


@pytest.mark.parametrize(
    ("baseline", "has_loss"),
    [
        (GaussianNB(), True),
        (make_pipeline(StandardScaler(), GridSearchCV(GaussianNB(), {}, cv=2)), True),
        (UncertaintyClassifier(GaussianNB(), smoothing=None, random_state=0), True),
        (LinearSVC(C=0.001), False),
        (VotingClassifier([("only", GaussianNB())]), False),
    ],
)
def test_any_classifier_is_judged_by_its_own_answers(baseline, has_loss):
    report = validation_report(MODEL, X_new, y_new, baseline=baseline.fit(*FEW))
    table, is_wrong = figures(report), baseline.predict(X_new) != y_new
    assert report.helped
    assert table["bare"]["error rate"] == pytest.approx(is_wrong.mean())
    assert report.regressions == ((MODEL.predict(X_new) != y_new) & ~is_wrong).sum()
    assert ("log loss" in table.index) is has_loss
    if has_loss:
        expected = log_loss(y_new, baseline.predict_proba(X_new))
        assert table["bare"]["log loss"] == pytest.approx(expected)
    assert "Wrapping" not in str(report)


def test_the_bare_model_as_a_baseline_gives_the_usual_comparison():
    given = validation_report(MODEL, X_new, y_new, baseline=FrozenEstimator(MODEL.estimator_))
    assert given.comparison == validation_report(MODEL, X_new, y_new).comparison


def test_a_model_is_no_better_than_itself_and_a_worse_one_is_called_so():
    report = validation_report(MODEL, X_new, y_new, baseline=MODEL)
    assert (report.helped, report.regressions) == (False, 0)
    assert set(figures(report)["verdict"]) == {"unclear"}
    weak = UncertaintyClassifier(GaussianNB(), smoothing=None, random_state=0).fit(*FEW)
    report = validation_report(weak, X_new, y_new, baseline=MODEL)
    assert report.helped is False
    assert str(report).splitlines()[1].startswith("Worse than the baseline: log loss, AURC")


def rejectors():
    trained = (LogisticRegression().fit(*rows) for rows in (orders(30, 2), orders(999, 3)))
    return [
        RejectionClassifier(FrozenEstimator(model), coverage=coverage, random_state=0).fit(X, y)
        for model, coverage in zip(trained, (0.6, 0.9), strict=True)
    ]


def test_two_rejectors_are_compared_row_by_row():
    old, new = rejectors()
    report = validation_report(new, X_new, y_new, baseline=old)
    before, now = (
        np.select([said == y_new, said == "rejected"], ["right", "rejected"], "wrong")
        for said in (old.predict(X_new), new.predict(X_new))
    )
    for line in report.outcomes:
        for outcome in ("right", "wrong", "rejected"):
            assert line[outcome] == ((before == line["baseline"]) & (now == outcome)).sum()
    assert report.regressions == ((now == "wrong") & (before != "wrong")).sum() > 0
    assert f"New errors: {report.regressions:.0f} " in str(report)
    table = figures(report)
    assert table["bare"]["share answered"] == pytest.approx(np.mean(before != "rejected"))
    assert table["wrapped"]["risk"] == pytest.approx(np.mean(now[now != "rejected"] == "wrong"))
    assert table["verdict"][["share answered", "risk"]].tolist() == ["better", "worse"]


def test_with_votes_the_outcomes_are_those_of_a_random_vote():
    (old, new), others = rejectors(), np.roll(y_new, 1)
    votes = pd.get_dummies(y_new) * 1 + pd.get_dummies(others) * 1
    found = validation_report(new, X_new, votes=votes, baseline=old).regressions
    each = [validation_report(new, X_new, z, baseline=old).regressions for z in (y_new, others)]
    assert found == pytest.approx(np.mean(each))


def test_a_rejector_that_answers_nothing_has_no_risk_to_compare():
    silent = RejectionClassifier(FrozenEstimator(MODEL), threshold=0).fit(*orders(50, 2))
    report = validation_report(MODEL, X_new, y_new, baseline=silent)
    assert figures(report)["verdict"]["risk"] == "unclear"
    assert "nan" not in str(report)


@pytest.mark.parametrize("is_new_wider", [False, True])
def test_the_two_may_know_other_classes_and_other_columns(is_new_wider):
    known = y != "drop"
    narrow = UncertaintyClassifier(LogisticRegression()).fit(X[["b", "a"]][known], y[known])
    model, baseline = (MODEL, narrow) if is_new_wider else (narrow, MODEL)
    rows = X_new.assign(shop=np.arange(1500) % 2)
    report = validation_report(model, rows, y_new, baseline=baseline, by="shop")
    error = figures(report)["bare" if is_new_wider else "wrapped"]["error rate"]
    assert error == pytest.approx(1 - narrow.score(X_new[["b", "a"]], y_new))
    assert report.helped is is_new_wider


def test_a_rejector_keeps_the_column_of_its_stakes():
    rejector = RejectionClassifier(FrozenEstimator(MODEL), threshold=0.3, stakes="amount")
    held, labels = orders(100, 2)
    rejector.fit(held.assign(amount=1.0), labels)
    rows = X_new.assign(amount=np.arange(1500) % 3 + 1.0)
    report = validation_report(rejector, rows, y_new, baseline=MODEL.estimator_)
    assert figures(report)["wrapped"]["share answered"] == rejector.accept(rows).mean()


@pytest.mark.parametrize(
    ("baseline", "error", "message"),
    [
        (lambda: RandomForestClassifier(20).fit(X_new, y_new), ValueError, "baseline was trained"),
        (lambda: GaussianNB().fit(X, y == "keep"), ValueError, "same labels"),
        (GaussianNB, ValueError, "not fitted"),
        (lambda: StandardScaler().fit(X), TypeError, "baseline must be"),
    ],
)
def test_a_baseline_that_cannot_be_compared_is_refused(baseline, error, message):
    with pytest.raises(error, match=message):
        validation_report(MODEL, X_new, y_new, baseline=baseline())
