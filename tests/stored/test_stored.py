"""What each release stored gives the answers that it gave, under the same scikit-learn."""

import io
import lzma
import os
import pickle
import re
import subprocess
import sys
from functools import partial

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.metrics import balanced_accuracy_score

from sklearn_wuq import UncertaintyClassifier, assess
from sklearn_wuq.metrics import aurc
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


@pytest.mark.parametrize("file", FILES)
def test_what_is_stored_today_names_no_file_of_ours(file):
    named = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    for name in FILES[file]["cases"]:
        if "CatBoost" not in name:
            Spy(io.BytesIO(pickle.dumps(load(file, name)[0]))).load()
    private = {module for module in named if re.match(r"sklearn_wuq.*\._", module)}
    assert private <= {"sklearn_wuq._stored"}


@pytest.mark.parametrize("file", ["format1", "format3"])
def test_it_opens_before_the_package_is_imported(file):
    load(file, "threshold")  # This skips the test under another scikit-learn.
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    given = FILES[file]["cases"]["threshold"][0]
    result = subprocess.run([sys.executable, "-c", script], input=given, capture_output=True)
    assert result.stdout.strip() == b"RejectionClassifier", result.stderr


def test_a_function_opens_under_its_old_path():
    assert pickle.loads(b"csklearn_wuq.metrics._ranking\naurc\n.") is aurc
    assert pickle.loads(b"csklearn_wuq.estimators._functions\nassess\n.") is assess
