"""Every report shows as a table in a notebook, and briefly elsewhere."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_wuq import UncertaintyClassifier, inspection
from sklearn_wuq.metrics import rejection_report
from tests.helpers import two_gaussians

NAME = "<b>&</b>"
X, y, _ = two_gaussians(900)
X, y = pd.DataFrame(X, columns=[NAME, "other"]), np.array([NAME, "plain"])[y]
MODEL = UncertaintyClassifier(LogisticRegression(), random_state=0).fit(X[:300], y[:300])
X, y, SEGMENTS = X[300:], y[300:], np.arange(600) % 50
REPORTS = {
    "rejection": lambda: rejection_report(y, MODEL.predict(X)),
    "segments": lambda: rejection_report(y, MODEL.predict(X), by=SEGMENTS),
    "validation": lambda: inspection.validation_report(MODEL, X, y, by=[NAME] * 600),
    "drift": lambda: inspection.drift_report(MODEL, X + 1, X),
    "explanation": lambda: inspection.explain_uncertainty(MODEL, X[:30], X),
    "labels": lambda: inspection.find_label_issues(LogisticRegression(), X, y, cv=2),
}


@pytest.mark.parametrize("name", REPORTS)
def test_users_text_stays_text_and_the_repr_is_short(name):
    report = REPORTS[name]()
    page = ElementTree.fromstring(f"<div>{report._repr_html_()}</div>")
    assert page.find("table/tr/th") is not None
    assert page.find(".//b") is None
    assert NAME in "".join(page.itertext())
    assert NAME in repr(report)
    assert len(repr(report)) < 2000


def table_rows(report):
    page = ElementTree.fromstring(f"<div>{report._repr_html_()}</div>")
    return [[cell.text for cell in row] for row in page.iterfind("table/tr")]


def test_html_has_every_line_that_text_leaves_out():
    wide = np.random.default_rng(0).normal(size=(600, 14))
    model = UncertaintyClassifier(LogisticRegression()).fit(wide, wide.sum(axis=1) > 0)
    reports = [
        (
            inspection.validation_report(MODEL, X, y, by=SEGMENTS),
            map("segment {}".format, range(50)),
        ),
        (inspection.drift_report(model, wide * 4, wide), range(14)),
        (REPORTS["explanation"](), X.index[:30]),
        (REPORTS["segments"](), range(50)),
        (issues := REPORTS["labels"](), X.index[issues.flagged]),
    ]
    for report, names in reports:
        assert "more" in repr(report)
        assert {row[0] for row in table_rows(report)} >= set(map(str, names))


def test_html_has_every_column_of_a_wide_confusion_matrix():
    labels = np.arange(12)
    assert table_rows(rejection_report(labels, labels))[0][3:-1] == list(map(str, labels))


def test_a_shortened_rejection_report_keeps_its_total_and_its_note():
    text = repr(REPORTS["segments"]())
    assert text.splitlines()[3].split()[:3] == ["(all)", "(all)", "600"]
    assert text.endswith("Recall counts a rejected row as caught.")


def test_a_rare_error_is_not_rounded_to_none():
    labels = np.arange(10_000) % 2
    total = str(rejection_report(labels, np.r_[1, 1, 1, -1, labels[4:]], reject_label=-1))
    assert total.splitlines()[-1].split()[1:3] == ["99.99%", "0.02%"]
