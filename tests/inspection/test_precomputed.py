"""Inspection of a model whose scores are columns of X."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import cross_val_predict

from sklearn_wuq import PrecomputedClassifier, UncertaintyClassifier, inspection
from sklearn_wuq.metrics import aurc, make_uncertainty_scorer
from tests.inspection.test_label_issues import NAMES, blobs

X, _, y, WRONG = blobs()
SCORES = cross_val_predict(LogisticRegression(), X, y, method="predict_proba")
TABLE = pd.DataFrame(np.c_[X, SCORES], columns=["width", "height", *NAMES])
STORED = PrecomputedClassifier(list(NAMES), NAMES)


@pytest.fixture(scope="module")
def model():
    return UncertaintyClassifier(STORED).fit(TABLE[:150], y[:150])


@pytest.mark.parametrize("rows", [TABLE, TABLE[NAMES]], ids=["with features", "alone"])
def test_out_of_fold_scores_find_wrong_labels(rows):
    issues = inspection.find_label_issues(STORED, rows, y)
    assert average_precision_score(WRONG, issues.score) > 0.9
    assert issues.flagged[~WRONG].mean() < 0.01 < 0.7 < issues.flagged[WRONG].mean()


def test_bare_scores_are_refused_with_the_way_in():
    with pytest.raises(TypeError, match="PrecomputedClassifier"):
        inspection.find_label_issues(SCORES, X, y)


def test_the_scores_are_what_is_scored_and_compared_with(model):
    expected = -aurc(y, NAMES[SCORES.argmax(axis=1)], 1 - SCORES.max(axis=1))
    assert make_uncertainty_scorer("neg_aurc")(STORED, TABLE, y) == pytest.approx(expected)
    report = inspection.validation_report(model, TABLE[150:], y[150:])
    assert report.comparison[0]["bare"] == pytest.approx(log_loss(y[150:], SCORES[150:]))


def test_scores_are_explained_as_one_column(model):
    rows = TABLE[150:155]
    explanation = inspection.explain_uncertainty(model, rows, TABLE[:150], kind="total")
    total = model.predict_uncertainty(rows).total
    np.testing.assert_allclose(explanation.baseline + explanation.values.sum(axis=1), total)
    np.testing.assert_allclose(explanation.values[:, 3:], 0, atol=1e-6)
    assert explanation.columns[2] == "(scores)"


def test_scores_drift_as_one_column(model):
    batch = TABLE[150:].copy()
    batch[NAMES] = 0.2 * batch[NAMES] + [0.8, 0, 0]
    report = inspection.drift_report(model, batch, TABLE[:150])
    assert report.columns == ["(scores)"]
    assert report.harm[0] == pytest.approx(2 / 3, abs=0.1)


def test_sound_scores_of_other_rows_are_not_blamed(model):
    batch = TABLE.sample(1000, replace=True, weights=1 + 3 * (y == NAMES[0]), random_state=0)
    report = inspection.drift_report(model, batch, TABLE)
    assert report.harm[report.columns.index("(scores)")] == 0
