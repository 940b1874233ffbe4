import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import select_to_label
from sklearn_wuq.inspection._select import BANDWIDTH_QUANTILE, _facility_location
from tests.helpers import mixed_frame, two_gaussians
from tests.inspection.texts import reviews, text_model


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, np.ndarray.tolist])
@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        UncertaintyClassifier(LogisticRegression(), random_state=0),
        RejectionClassifier(LogisticRegression(), random_state=0),
    ],
)
def test_close_calls_are_chosen(model, container):
    X, y, truth = two_gaussians(1300)
    model.fit(X[:300], y[:300])
    chosen = select_to_label(FrozenEstimator(model), container(X[300:]), 10)
    assert len(set(chosen)) == 10
    assert abs(truth[300:][chosen] - 0.5).max() < 0.3


@pytest.mark.parametrize("n", [5, 120])
def test_copies_of_the_closest_call_are_chosen_once(n):
    X, y, _ = two_gaussians(1000)
    model = LogisticRegression().fit(X, y)
    closest = X[abs(model.decision_function(X)).argmin()]
    pool = np.r_[X, np.tile(closest, (3000, 1))]
    assert len(np.unique(pool[select_to_label(model, pool, n)], axis=0)) == n


def test_the_running_gains_match_a_search_from_scratch():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(40, 3)), rng.random(40)
    distances, expected = euclidean_distances(points, squared=True), []
    alike = np.exp(-distances / np.quantile(distances[distances > 0], BANDWIDTH_QUANTILE))
    for _ in range(8):
        before = alike[[0, *expected]].max(axis=0)
        gains = [weights @ (np.maximum(row, before) - before) for row in alike]
        expected.append((weights * gains).argmax())
    assert _facility_location(points, weights, points[:1], 8) == expected


@pytest.mark.parametrize("n", [1, 101, 103])
def test_a_sure_model_and_identical_rows_still_give_n_positions(n):
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    assert len(set(select_to_label(model, np.zeros((103, 1)), n))) == n


def test_frames_agree():
    X, y = mixed_frame(400)
    model = UncertaintyClassifier(random_state=0).fit(X[:100], y[:100])
    polars = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    expected = select_to_label(model, X, 8)
    for frame in (polars, X.astype({"colour": "category"})):
        assert (select_to_label(model, frame, 8) == expected).all()


def test_texts_and_dicts():
    texts, y = reviews(200)
    pool = [*texts, *["the film was good and dull"] * 3, "the cast"]
    chosen = select_to_label(text_model().fit(texts, y), pool, 2)
    assert {pool[row] for row in chosen} == set(pool[200:])
    dicts = [dict.fromkeys(text.split(), 1) for text in pool]
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(dicts[:200], y)
    assert select_to_label(model, dicts, 1) >= 200


@pytest.mark.parametrize("n", [0, 2.5, 11])
def test_n_is_checked(n):
    X, y, _ = two_gaussians(10)
    with pytest.raises(ValueError, match=r"\bn\b"):
        select_to_label(LogisticRegression().fit(X, y), X, n)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_scores_of_pairs_of_classes_are_not_taken_for_scores_of_classes(n_classes):
    X, y = np.arange(40.0)[:, None], np.arange(40) % n_classes
    with pytest.raises(ValueError, match="'ovr'"):
        select_to_label(make_pipeline(SVC(decision_function_shape="ovo")).fit(X, y), X, 2)


def test_every_distinct_row_comes_before_any_copy():
    X, y, _ = two_gaussians(6)
    pool = X.repeat(100, axis=0)
    chosen = select_to_label(LogisticRegression().fit(X, y), pool, 8)
    assert (len(set(chosen[:6] // 100)), len(set(chosen))) == (6, 8)


def test_without_a_model_the_advice_is_to_start_at_random():
    with pytest.raises(TypeError, match="at random"):
        select_to_label(None, np.eye(3), 2)
