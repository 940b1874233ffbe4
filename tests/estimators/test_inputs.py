"""Data as users hold it gives the same result as a clean array, in every estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from sklearn_wuq import (
    BayesianLogisticRegression,
    RejectionClassifier,
    UncertaintyClassifier,
    UncertaintyTransformer,
)
from tests.helpers import classes_data, forest, mixed_frame

X, y = classes_data(120, 2)
X = np.c_[np.maximum(X * 2, 0).round(), np.ones(120)]
X[0, :-1] = 0
NAMES = list("abcdefg")
INDEX = np.random.default_rng(0).permutation(120)
ESTIMATORS = [
    UncertaintyClassifier(n_members=8),
    UncertaintyClassifier(forest()),
    UncertaintyClassifier(LogisticRegression(solver="newton-cholesky"), n_members=3),
    BayesianLogisticRegression(n_members=64),
    RejectionClassifier(forest(), coverage=0.7),
    UncertaintyTransformer(forest(10), cv=2),
]
FORMS = {
    "labels 1 and 2, lists": (X.tolist(), (y + 1).tolist()),
    "booleans, sparse": (sparse.csr_matrix(X), y.astype(bool)),
    "text, coo": (sparse.coo_array(X), np.array(["no", "yes"])[y]),
    "categorical, shuffled index": (
        pd.DataFrame(X, INDEX, NAMES),
        pd.Series(pd.Categorical.from_codes(y, ["no", "yes"]), INDEX),
    ),
    "nullable": (pd.DataFrame(X, INDEX, NAMES).astype("Int64"), pd.Series(y, dtype="boolean")),
    "polars": (pl.DataFrame(X, NAMES), pl.Series(np.array(["no", "yes"])[y])),
}


def outputs(estimator, features, labels):
    estimator = clone(estimator).set_params(random_state=0)
    if hasattr(estimator, "transform"):
        return estimator.fit_transform(features, labels)
    estimator.fit(features, labels)
    with config_context(working_memory=0.02):
        position = np.asarray(estimator.predict(features), object)[:, None] == estimator.classes_
        return np.c_[np.transpose(estimator.predict_uncertainty(features)), position]


@pytest.fixture(scope="module", params=ESTIMATORS, ids=lambda model: type(model).__name__)
def clean(request):
    return request.param, outputs(request.param, X, y)


@pytest.mark.parametrize("form", FORMS)
def test_any_container_and_label_type(clean, form):
    assert_allclose(outputs(clean[0], *FORMS[form]), clean[1], atol=1e-6)


def test_read_only_memory_maps(clean, tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_array_equal(outputs(clean[0], np.load(tmp_path / "X.npy", mmap_mode="r"), y), clean[1])


def test_a_class_with_one_row(clean):
    assert np.isfinite(outputs(clean[0], X, np.r_[2, y[1:]])).all()


def test_the_default_reads_mixed_frames_in_any_spelling():
    frame, labels = mixed_frame()
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300) % 30, unit="D")
    model = UncertaintyClassifier(n_members=8, random_state=0)
    expected = model.fit(frame, labels).predict_uncertainty(frame)
    assert (
        model.score(*(mixed_frame(seed=1)[0].assign(day=frame["day"]), mixed_frame(seed=1)[1]))
        > 0.65
    )
    cells = frame.astype(object).where(frame.notna(), None)
    for spelling in (frame.convert_dtypes(), frame.astype({"colour": "category"}), cells):
        assert_allclose(clone(model).fit(spelling, labels).predict_uncertainty(spelling), expected)

    as_polars = pl.DataFrame(cells.to_dict("list"))
    assert_allclose(model.predict_uncertainty(as_polars), expected)
    assert np.isfinite(model.predict_uncertainty(frame.assign(colour="mauve"))).all()
    assert np.isfinite(model.predict_uncertainty(frame.assign(colour=np.nan))).all()
    with pytest.raises(ValueError, match="now holds text"):
        model.predict(frame.assign(size="large"))


def test_codes_that_look_like_numbers_are_categories():
    frame = pd.DataFrame({"children": np.array(["0", "1"])[y], "note": None})
    model = UncertaintyClassifier(n_members=4, random_state=0).fit(frame, y)
    known, new = model.predict_uncertainty(
        pd.DataFrame({"children": ["1", "3+"], "note": "?"})
    ).total
    assert known < 0.05 < new


def test_the_default_points_raw_text_to_a_pipeline():
    with pytest.raises(ValueError, match="TfidfVectorizer"):
        UncertaintyClassifier().fit(["good film", "bad film"], [1, 0])
