"""What each release stored gives the answers that it gave, under the same scikit-learn."""

import io
import lzma
import os
import pickle
import re
from functools import partial

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.metrics import balanced_accuracy_score

from sklearn_wuq import UncertaintyClassifier
from tests.stored.cases import data
from tests.stored.write import FOLDER, SUITES

FILES = {
    path.name.split(".")[0]: pickle.loads(lzma.decompress(path.read_bytes()))
    for path in sorted(FOLDER.glob("format*.pickle.xz"))
}
CASES = [(file, name) for file, content in FILES.items() for name in content["cases"]]


def assert_same(found, expected):
    """A table may gain columns, so only the stored answers are compared."""
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_allclose(found[name], values, atol=1e-6, rtol=0, err_msg=name)
        else:
            assert found[name] == values, name


def load(file, name):
    if "REQUIRE_STORED" not in os.environ:  # CI sets it, with the versions in .ci/stored.txt.
        if sklearn.__version__ != FILES[file]["scikit-learn"]:
            pytest.skip(f"needs scikit-learn {FILES[file]['scikit-learn']}")
        if "CatBoost" in name:
            pytest.importorskip("catboost")
    stored, form, expected = FILES[file]["cases"][name]
    return pickle.loads(stored), form, expected


@pytest.mark.parametrize(("file", "name"), CASES)
def test_it_answers_as_it_did_also_when_stored_again(file, name):
    item, form, expected = load(file, name)
    number, suffix = re.fullmatch(r"format(\d+)(.*)", file).groups()
    answers = partial(SUITES[suffix].answers, form=form, number=int(number))
    assert_same(answers(item), expected)
    assert repr(item)
    assert str(item)
    assert not hasattr(item, "fit") or type(item).__name__ in repr(sklearn.clone(item))
    joblib.dump(pickle.loads(pickle.dumps(item)), again := io.BytesIO())
    again.seek(0)
    assert_same(answers(joblib.load(again)), expected)


@pytest.mark.parametrize("file", [file for file in FILES if "_" not in file])
@pytest.mark.parametrize("name", ["default, frame", "refitted", "logistic", "threshold", "search"])
def test_it_can_be_cloned_and_fitted_again(file, name):
    item, form, _ = load(file, name)
    X, y, X_new, y_new = data(form)
    # The labels trade places, so neither a constant nor what the model had learnt gets them right.
    classes = np.unique(y)
    y, y_new = (np.roll(classes, 1)[classes.searchsorted(labels)] for labels in (y, y_new))
    for model in (sklearn.clone(item), item):
        likeliest = classes[model.fit(X, y).predict_proba(X_new).argmax(axis=1)]
        assert balanced_accuracy_score(y_new, likeliest) > 0.55  # A constant gets a third.


def test_a_later_format_is_refused_with_the_remedy():
    state = UncertaintyClassifier().__getstate__()
    [stamp] = [name for name in state if name.endswith("_format")]
    with pytest.raises(ValueError, match="Upgrade sklearn_wuq"):
        UncertaintyClassifier().__setstate__(state | {stamp: state[stamp] + 1})
