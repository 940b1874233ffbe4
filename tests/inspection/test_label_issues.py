import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import find_label_issues
from sklearn_wuq.measures import Wasserstein
from tests.helpers import forest, mixed_frame, preprocess, two_gaussians
from tests.inspection.texts import reviews, text_model

NAMES = np.array(["ash", "beech", "cedar"])


def blobs(seed=0):
    """Return rows, their true labels, labels of which every 15th is wrong, and where."""
    X, y = make_blobs(300, centers=[[0, 0], [6, 0], [0, 6]], random_state=seed)
    wrong = np.arange(300) % 15 == 0
    return X, NAMES[y], NAMES[(y + wrong) % 3], wrong


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        LogisticRegression(),
        GridSearchCV(LogisticRegression(), {"max_iter": [100]}, cv=2),
        RejectionClassifier(LogisticRegression(), threshold=0.1),
    ],
)
def test_wrong_labels_are_flagged_and_mended(estimator):
    X, truth, y, wrong = blobs()
    issues = find_label_issues(estimator, X, y, cv=3)
    assert average_precision_score(wrong, issues.score) > 0.9
    assert issues.flagged[wrong].mean() > 0.7
    assert issues.flagged[~wrong].mean() < 0.01
    assert (issues.suggested[wrong] == truth[wrong]).mean() > 0.9


def test_overlapping_classes_are_not_wrong_labels():
    X, y, _ = two_gaussians(600)
    issues = find_label_issues(LogisticRegression(), X, y)
    assert issues.flagged.mean() < 0.04 < 0.12 < (issues.suggested != y).mean()


def test_an_unfamiliar_row_is_not_suspect():
    X, _, y, wrong = blobs()
    X[1], y[1] = [300, 0], "cedar"
    issues = find_label_issues(LogisticRegression(), X, y)
    assert not issues.flagged[1]
    assert issues.score[1] < 0.2 < issues.score[wrong].min()


def test_a_label_that_occurs_once_is_judged_too():
    X, y, _, _ = blobs()
    expected, y[5] = y[5], "ahs"
    issues = find_label_issues(LogisticRegression(), sparse.csr_matrix(X), list(y))
    assert (issues.score.argmax(), issues.suggested[5]) == (5, expected)


def test_groups_keep_a_wrong_label_from_vouching_for_itself():
    X, _, y, wrong = blobs()
    groups = np.repeat(np.arange(150), 5)
    X = X[groups] + np.random.default_rng(0).normal(0, 0.05, (750, 2))
    issues = find_label_issues(KNeighborsClassifier(), X, y[groups], groups=groups, cv=3)
    assert average_precision_score(wrong[groups], issues.score) > 0.6


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("seed", [0, 1], ids=["its own rows", "new rows"])
def test_frozen_models(seed, is_wrapped):
    X, _, y, _ = blobs()
    model = UncertaintyClassifier(forest(), random_state=0) if is_wrapped else forest()
    frozen = FrozenEstimator(model.fit(X, y))
    X, _, y, wrong = blobs(seed)
    assert average_precision_score(wrong, find_label_issues(frozen, X, y, cv=3).score) > 0.8


def test_a_frame_through_a_pipeline_gives_the_same_result_twice():
    X, y = mixed_frame()
    model = make_pipeline(preprocess(), forest(10).set_params(random_state=None))
    issues = pickle.loads(pickle.dumps(find_label_issues(model, X, y, cv=KFold(3))))
    frame = issues.to_frame(X.index)
    assert frame.equals(find_label_issues(model, X, y, cv=KFold(3)).to_frame(X.index))
    assert (frame["given"] == y).all()
    assert str(issues).startswith(f"{frame['flagged'].sum()} of 300 labels are flagged.")


def test_rows_that_no_split_tests_are_left_alone():
    X, _, y, wrong = blobs()
    issues = find_label_issues(LogisticRegression(), X, y, cv=TimeSeriesSplit(2))
    assert np.isnan(issues.score[:100]).all()
    assert (issues.suggested[:100] == y[:100]).all()
    assert not issues.flagged[:100].any()
    assert average_precision_score(wrong[100:], issues.score[100:]) > 0.9


def test_texts():
    texts, y = reviews(200)
    y[:4] = 1 - y[:4]
    assert set(find_label_issues(text_model(), texts, y, cv=3).score.argsort()[-4:]) == {0, 1, 2, 3}


def with_costs(cost):
    return UncertaintyClassifier(
        LogisticRegression(), measure=Wasserstein(cost=cost - cost * np.eye(3))
    )


@pytest.mark.parametrize("cost", [0.02, 50])
def test_the_unit_of_the_costs_changes_nothing(cost):
    X, _, y, _ = blobs()
    X[1], y[1] = [300, 0], "cedar"
    plain, scaled = (find_label_issues(with_costs(c), X, y, cv=3) for c in (1, cost))
    np.testing.assert_allclose(scaled.score, plain.score, atol=1e-4)
    np.testing.assert_array_equal(scaled.flagged, plain.flagged)


@pytest.mark.parametrize(
    "estimator",
    [
        *(
            UncertaintyClassifier(LogisticRegression(), measure=name)
            for name in ("entropy", "pairwise_entropy", "variance", "zero_one")
        ),
        RejectionClassifier(with_costs(50), threshold=5),
        RejectionClassifier(LogisticRegression(), threshold=1, measure="pairwise_entropy"),
        GridSearchCV(with_costs(1), {"measure": [with_costs(50).measure]}, cv=2),
    ],
)
def test_every_measure_tells_wrong_labels_from_unfamiliar_rows(estimator):
    X, _, y, wrong = blobs()
    X[1], y[1] = [300, 0], "cedar"
    issues = find_label_issues(estimator, X, y, cv=3)
    assert issues.flagged[wrong].mean() > 0.7
    assert issues.score[1] < 0.2


def test_a_wrapper_around_a_model_that_knows_the_labels_is_refused():
    X, _, y, _ = blobs()
    wrapper = UncertaintyClassifier(FrozenEstimator(forest().fit(X, y)), seen=True)
    with pytest.raises(ValueError, match="vouch"):
        find_label_issues(wrapper, X, y, cv=3)


@pytest.mark.parametrize("nest", [lambda model: model, make_pipeline])
def test_a_rejector_s_promise_plays_no_part(nest):
    X, _, y, _ = blobs()
    rejector = nest(RejectionClassifier(LogisticRegression(), risk=0.001))
    expected = find_label_issues(nest(LogisticRegression()), X, y, cv=3)
    np.testing.assert_array_equal(find_label_issues(rejector, X, y, cv=3).score, expected.score)
    assert hasattr(rejector, "decide") or hasattr(rejector[-1], "decide")


def test_a_frozen_rejector_judges_with_its_fitted_model():
    (X, _, y, _), (X_new, _, y_new, _) = blobs(), blobs(1)
    rejector = RejectionClassifier(LogisticRegression(), coverage=0.8, random_state=0).fit(X, y)
    found, expected = (
        find_label_issues(FrozenEstimator(model), X_new, y_new, cv=3)
        for model in (rejector, rejector.estimator_)
    )
    np.testing.assert_array_equal(found.score, expected.score)


def test_a_label_is_not_suspect_for_being_rare():
    rng = np.random.default_rng(0)
    y = (np.arange(2000) < 80).astype(int)
    X = rng.normal(size=(2000, 2)) + y[:, None]
    issues = find_label_issues(LogisticRegression(), X, y)
    assert issues.flagged[:80].mean() < 0.15 < 0.7 < (issues.suggested[:80] == 0).mean()
    assert f"{issues.flagged[:80].sum()} of 80" in str(issues)
    assert f"{issues.flagged[80:].sum()} of 1,920" in str(issues)


def test_a_pandas_index_is_kept():
    X, _, y, _ = blobs()
    X = pd.DataFrame(X, index=[f"case {i}" for i in range(300)])
    issues = find_label_issues(LogisticRegression(), X, y, cv=3)
    assert issues.to_frame().index.equals(X.index)
    assert X.index[issues.score.argmax()] in str(issues)
