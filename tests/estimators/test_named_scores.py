"""A function's scores are read by the names of their classes, where they have any."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from sklearn_wuq import Dirichlet, Empirical, FunctionClassifier

X = np.zeros((1, 2))


def proba(scores, classes, **options):
    return FunctionClassifier(lambda X: scores, classes, **options).predict_proba(X)[0]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("classes", [["a", "b", "c"], ["b", "c", "a"]])
def test_a_frame_in_any_order(library, classes):
    scores = library.DataFrame({"c": [0.7], "a": [0.1], "b": [0.2]})
    assert_allclose(proba(scores, classes), [0.1, 0.2, 0.7])


def test_numbers_as_names():
    assert_allclose(proba(pl.DataFrame({"1": [0.9], "0": [0.1]}), [0, 1]), [0.1, 0.9])
    assert_allclose(proba(pd.DataFrame([[0.1, 0.9]], columns=[0, 1]), [1, 0]), [0.1, 0.9])


def test_true_and_false_name_the_classes_1_and_0():
    assert_allclose(proba(pd.DataFrame({True: [0.9], False: [0.1]}), [0, 1]), [0.1, 0.9])
    assert_allclose(proba(pl.DataFrame({"1": [0.9], "0": [0.1]}), [False, True]), [0.1, 0.9])


def test_other_columns_count_by_position():
    assert_allclose(proba(pd.DataFrame([[0.9, 0.1]]), [1, 0]), [0.1, 0.9])
    assert_allclose(proba(pd.DataFrame({"p0": [0.1], "p1": [0.9]}), ["no", "yes"]), [0.1, 0.9])


def test_a_lone_score_is_that_of_the_class_it_is_named_for():
    assert_allclose(proba(pd.Series([0.9], name="no"), ["no", "yes"]), [0.9, 0.1])
    assert_allclose(proba(pd.DataFrame({"yes": [0.9]}), ["no", "yes"]), [0.1, 0.9])
    logit = pl.DataFrame({"no": [np.log(9)]})
    assert_allclose(proba(logit, ["no", "yes"], output="logit"), [0.9, 0.1])


def test_the_members_of_an_empirical_are_kept():
    belief = Empirical([[[0.8, 0.2], [0.6, 0.4]]], classes=["yes", "no"])
    found = FunctionClassifier(lambda X: belief, ["no", "yes"]).predict_distribution(X)
    assert_allclose(found.probabilities, [[[0.2, 0.8], [0.4, 0.6]]])


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (Dirichlet([[1, 2]]), r"Dirichlet.*mean\(\)"),
        (Empirical([[[1, 0], [0, 1]]], weights=[1, 2]), "weighted Empirical"),
        (Empirical([[[1, 0]]], classes=["u", "v"]), "same labels"),
        (pd.DataFrame({"yes": [0.9], "other": [0.1]}), "Name each column"),
    ],
)
def test_what_cannot_be_read_is_refused(scores, message):
    with pytest.raises((TypeError, ValueError), match=message):
        proba(scores, ["no", "yes"])
