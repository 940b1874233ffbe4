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
