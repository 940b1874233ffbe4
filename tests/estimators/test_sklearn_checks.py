"""scikit-learn's estimator checks, and the few that abstaining or keeping labels must fail."""

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from sklearn_wuq import (
    BayesianLogisticRegression,
    RejectionClassifier,
    UncertaintyClassifier,
    UncertaintyTransformer,
)
from tests.helpers import forest

# The checks feed in awkward data on purpose, and switch warnings on where they expect them.
pytestmark = pytest.mark.filterwarnings("ignore")


def failures(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize(
    "estimator",
    [
        UncertaintyClassifier(),
        UncertaintyClassifier(forest(5)),
        UncertaintyClassifier(MultinomialNB()),
        UncertaintyClassifier(KNeighborsClassifier()),
        BayesianLogisticRegression(n_members=64),
        UncertaintyTransformer(GaussianNB(), include_proba=True),
        RejectionClassifier(forest(5), threshold=1.0),
    ],
    ids=repr,
)
def test_every_check_passes(estimator):
    assert failures(estimator) == {}


def test_abstaining_breaks_only_the_checks_that_want_a_class_for_every_row():
    broken = {"check_classifiers_train", "check_classifiers_classes"}
    assert set(failures(RejectionClassifier(GaussianNB()))) <= broken


def test_keeping_a_model_s_labels_breaks_only_the_check_that_they_are_the_likeliest():
    assert set(failures(UncertaintyClassifier(LogisticRegression()))) <= {"check_classifiers_train"}
