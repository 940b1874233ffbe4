"""A segment's column is kept from a model only if the model can do without it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import validation_report

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
REGION = rng.choice(["north", "south"], 3000)
y = (X["a"] + 3 * (REGION == "north") + rng.normal(size=3000) / 2 > 1.5).to_numpy() * 1
FROZEN = FrozenEstimator(LogisticRegression().fit(X[:500], y[:500]))


class Dummies(TransformerMixin, BaseEstimator):
    """Like many of users' own steps, it does not say which columns it takes."""

    def fit(self, X, y=None):
        self.names_ = pd.get_dummies(X).columns
        return self

    def transform(self, X):
        return pd.get_dummies(X).reindex(columns=self.names_, fill_value=0)


def test_a_column_that_a_step_encodes_still_reaches_it():
    rows = X.assign(region=REGION)
    model = make_pipeline(Dummies(), UncertaintyClassifier(LogisticRegression()))
    expected = model.fit(rows[:500], y[:500]).predict_proba(rows)
    rejector = RejectionClassifier(FrozenEstimator(model), by="region")
    assert_allclose(rejector.fit(rows[500:1500], y[500:1500]).predict_proba(rows), expected)
    rejector.recertify(rows[1500:], y[1500:], label_probability=1)
    assert_allclose(rejector.predict_proba(rows), expected)
    report = validation_report(model, rows[500:], y[500:], by="region")
    assert report.groups[0]["error"] == pytest.approx(1 - model.score(rows[500:], y[500:]))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("keeps_the_column", [True, False])
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_a_segment_can_be_given_up(form, keeps_the_column):
    rows = X.assign(north=(REGION == "north") * 1.0)
    model = RejectionClassifier(FROZEN, by=2).fit(form(rows[500:1500]), y[500:1500])
    expected = model.predict_proba(form(rows))
    rows = form(rows if keeps_the_column else X)
    model.set_params(by=None).recertify(rows[1500:], y[1500:], label_probability=1)
    assert_allclose(model.predict_proba(rows), expected)


def test_a_report_leaves_a_rejector_the_columns_that_it_reads_itself():
    rows = X.assign(region=REGION)
    model = RejectionClassifier(FROZEN, risk=0.45, by="region").fit(rows[500:1500], y[500:1500])
    expected = validation_report(model, rows[1500:], y[1500:]).promises
    for by in ("region", "sex"):
        given = rows.assign(sex=np.arange(3000) % 2) if by == "sex" else rows
        found = validation_report(model, given[1500:], y[1500:], by=by).promises
        assert repr(found) == repr(expected)


def test_new_rows_of_a_kernel_are_known_to_be_new():
    distances = 1 - rbf_kernel(X[:900], X[:400])
    model = RejectionClassifier(KNeighborsClassifier(25, metric="precomputed"), risk=0.49)
    with warnings.catch_warnings(action="ignore"):
        model.fit(distances[:400], y[:400]).recertify(
            distances[400:], y[400:900], label_probability=1
        )
    assert not model.certificate_.assumes_unseen
    with pytest.raises(ValueError, match="Reshape your data"):
        model.predict(distances[0])


def test_a_segment_that_the_model_lacks_can_come_after_the_fit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    y, sex, region = (X["a"] + rng.normal(size=3000) / 2 > 0) * 1, *rng.integers(2, size=(2, 3000))
    frozen = FrozenEstimator(LogisticRegression().fit(X[:500], y[:500]))
    model = RejectionClassifier(frozen, coverage=0.8, by="region")
    model.fit(X.assign(region=region)[500:1500], y[500:1500])
    rows, y = X.assign(sex=sex)[1500:], y[1500:]
    model.set_params(by="sex").recertify(rows, y, label_probability=1)
    assert pd.Series(model.accept(rows)).groupby(sex[1500:]).mean().tolist() == pytest.approx(
        [0.8, 0.8], abs=0.01
    )

    wrapper = UncertaintyClassifier(frozen).fit(X[500:1500], (X["a"] > 0)[500:1500] * 1)
    by_name = validation_report(wrapper, rows, y, by="sex")
    by_values = validation_report(wrapper, X[1500:], y, by=rows["sex"])
    pd.testing.assert_frame_equal(by_name.to_frame("groups"), by_values.to_frame("groups"))
