"""Membership inference. The truth is known, since each test chooses the rows that it fits on."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_moons
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import FunctionClassifier
from sklearn_wuq._calibration.membership_test import has_memorised
from sklearn_wuq._utils.containers import take_rows

X, y = make_classification(1200, 6, n_informative=4, flip_y=0.3, random_state=3)
OLD, NEW = np.random.RandomState(0).permutation(600), np.arange(600, 1200)
FOREST = RandomForestClassifier(15, random_state=0)
TREE = DecisionTreeClassifier(random_state=0)
BOOSTER = HistGradientBoostingClassifier(max_iter=30, learning_rate=0.3)


def is_seen(model, X, y, rows=None):
    rows = np.arange(len(y)) if rows is None else rows
    return has_memorised(model, take_rows(X, rows), y[rows], np.random.RandomState(0))


def fitted(model, X, y):
    return clone(model).fit(take_rows(X, np.arange(600)), y[:600])


def verdicts(model, X, y):
    """Return the verdicts on a part of the training rows, and on new rows."""
    model = fitted(model, X, y)
    return is_seen(model, X, y, OLD[:300]), is_seen(model, X, y, NEW)


def zipf_texts(preference, n_rows=1200):
    """Return texts of three classes, each of which prefers a third of the words this much."""
    rng, words = np.random.RandomState(0), np.arange(9000)
    labels = np.arange(n_rows) % 3
    odds = np.where(words % 3 == np.arange(3)[:, None], 1, 1 / preference) / (words + 10)
    drawn = [rng.choice(words, (n_rows, 10), p=row / row.sum()) for row in odds]
    return [" ".join(f"w{w}" for w in drawn[c][i]) for i, c in enumerate(labels)], labels


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        ExtraTreesClassifier(15, random_state=0),
        TREE,
        BOOSTER,
        KNeighborsClassifier(1),
        make_pipeline(StandardScaler(), KNeighborsClassifier(5)),
        SVC(C=100, gamma=1),
        CalibratedClassifierCV(SVC(C=100, gamma=1), cv=3, ensemble=False),
        VotingClassifier([("a", FOREST), ("b", GaussianNB()), ("c", "drop")], voting="soft"),
        GridSearchCV(FOREST, {"min_samples_leaf": [2]}, cv=2),
    ],
)
def test_training_rows_are_told_from_new_ones(model):
    model = fitted(model, X, y)
    for rows in (OLD, OLD[:150], np.r_[OLD[:450], NEW[:150]]):
        assert is_seen(model, X, y, rows)
    for rows in (NEW, NEW[:150], NEW[:30]):
        assert not is_seen(model, X, y, rows)


@pytest.mark.parametrize("model", [FOREST, KNeighborsClassifier(1)])
def test_training_rows_are_found_among_as_many_new_ones(model):
    assert is_seen(fitted(model, X, y), X, y, np.r_[OLD[:300], NEW[:300]])


def test_a_network_that_fits_noise_is_found():
    rng = np.random.RandomState(0)
    X = rng.normal(size=(1200, 30))
    network = MLPClassifier(50, solver="lbfgs", max_iter=1000, random_state=0)
    assert verdicts(network, X, X[:, 0] + rng.normal(size=1200) > 0) == (True, False)


def test_two_columns_are_enough():
    assert verdicts(FOREST, *make_moons(1200, noise=0.4, random_state=1)) == (True, False)


def test_a_rare_class_is_not_lost_among_many_rows():
    X, y = make_classification(12_000, 6, weights=[0.99], class_sep=0.5, random_state=0)
    model = clone(FOREST).fit(X[:7000], y[:7000])
    assert is_seen(model, X, y, np.arange(4000))
    assert not is_seen(model, X, y, np.arange(7000, 12_000))


@pytest.mark.parametrize("model", [FOREST, TREE, BOOSTER, KNeighborsClassifier(1)])
@pytest.mark.parametrize("rule", [lambda a, b: a > 0, lambda a, b: a * b > 0])
def test_a_nearly_faultless_model_is_not_suspected(model, rule):
    X = np.random.RandomState(0).normal(size=(4000, 3))
    y = rule(X[:, 0], X[:, 1])
    assert not is_seen(clone(model).fit(X[600:], y[600:]), X, y, OLD)


@pytest.mark.parametrize("model", [FOREST, TREE, KNeighborsClassifier(1), SVC()])
@pytest.mark.parametrize("n_columns", [3, 9])
def test_rows_that_recur_by_chance_are_new(model, n_columns):
    rng = np.random.RandomState(0)
    X = rng.randint(2, size=(1200, n_columns))
    y = X[:, :3].sum(axis=1) + rng.normal(size=1200) > 1.5
    assert not is_seen(fitted(model, X, y), X, y, NEW)


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        TREE,
        GradientBoostingClassifier(n_estimators=30, random_state=0),
        VotingClassifier(
            [("a", GaussianNB()), ("b", make_pipeline(StandardScaler(), FOREST))], voting="soft"
        ),
        FixedThresholdClassifier(FOREST, threshold=0.3),
    ],
)
def test_trees_know_their_rows_even_if_these_recur(model):
    rng = np.random.RandomState(0)
    X, y = rng.randint(2, size=(3000, 9)), rng.randint(2, size=3000)
    model = fitted(model, X, y)
    assert is_seen(model, X, y, OLD)
    for stop in (1200, 1400, 3000):
        assert not is_seen(model, X, y, np.arange(600, stop))


def test_many_classes_of_several_shapes_each_are_not_suspected():
    rng = np.random.RandomState(0)
    shapes = rng.randint(300, size=3600)
    X = (rng.normal(0, 2, (300, 10))[shapes] + rng.normal(0, 0.5, (3600, 10))).round()
    y = shapes % 30
    model = ExtraTreesClassifier(15, random_state=0).fit(X[:3000], y[:3000])
    for rows in np.arange(600).reshape(3, -1):
        assert is_seen(model, X, y, rows)
        assert not is_seen(model, X, y, rows + 3000)


@pytest.mark.parametrize("model", [LogisticRegression(), BOOSTER])
@pytest.mark.parametrize("seed", range(3))
def test_classes_that_lie_far_apart_are_not_suspected(model, seed):
    rng = np.random.RandomState(seed)
    y = rng.randint(4, size=3000)
    X = rng.normal(size=(3000, 8)) + 5 * np.eye(4, 8)[y]
    assert not is_seen(clone(model).fit(X[:2000], y[:2000]), X, y, np.arange(2000, 3000))


@pytest.mark.parametrize("model", [FOREST, BOOSTER, KNeighborsClassifier(1)])
def test_fresh_draws_of_popular_rows_are_new(model):
    drawn = np.random.RandomState(0).randint(250, size=5000)
    model = clone(model).fit(X[drawn[:3000]], y[drawn[:3000]])
    for rows in (drawn[3000:], drawn[-300:]):
        assert not is_seen(model, X, y, rows)


def test_training_rows_are_found_though_tiled_or_doubled():
    model = fitted(BOOSTER, X, y)
    for rows in (np.tile(OLD, 3), np.r_[OLD, OLD[:250]]):
        assert is_seen(model, X, y, rows)


def test_a_model_that_takes_no_made_up_row_shows_no_sign():
    class Strict(GaussianNB):
        def predict_proba(self, rows):
            if not {row.tobytes() for row in rows} <= {row.tobytes() for row in X}:
                raise RuntimeError("No such row.")
            return super().predict_proba(rows)

    assert not is_seen(Strict().fit(X, y), X, y, NEW)


def test_copies_of_new_rows_add_no_evidence():
    assert not is_seen(fitted(FOREST, X, y), X, y, np.tile(NEW[:25], 30))


@pytest.mark.parametrize("container", [np.ndarray.tolist, sparse.csr_array, sparse.coo_matrix])
def test_any_container_of_numbers(container):
    assert verdicts(FOREST, container(X), y) == (True, False)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_mixed_frame_with_gaps(library):
    columns = {f"x{j}": np.where(np.arange(1200) % 9 == j, np.nan, X[:, j]) for j in range(5)}
    columns |= {"kind": np.where(X[:, 5] > 0, "a", "b").tolist(), "empty": np.full(1200, np.nan)}
    columns["day"] = np.datetime64("2020-01-01", "ms") + np.arange(1200) * np.timedelta64(
        10**8, "ms"
    )
    numbers = ("passthrough", [f"x{j}" for j in range(5)])
    model = make_pipeline(make_column_transformer((OrdinalEncoder(), ["kind"]), numbers), FOREST)
    assert verdicts(model, library.DataFrame(columns), np.array(["no", "yes"])[y]) == (True, False)


def test_rows_that_are_no_table_are_judged_by_their_features():
    rows = [dict(zip("abcdef", row, strict=True)) for row in X]
    model = make_pipeline(DictVectorizer(sparse=False), FOREST)
    assert verdicts(model, rows, y) == (True, False)


@pytest.mark.parametrize("error", [ValueError, KeyError, AssertionError])
def test_a_step_may_refuse_made_up_rows(error):
    def check_total(X):
        if not np.allclose(X[:, :-1].sum(axis=1), X[:, -1]):
            raise error("The last column must be the total.")
        return X[:, :-1]

    model = make_pipeline(FunctionTransformer(check_total), FOREST)
    assert verdicts(model, np.c_[X, X.sum(axis=1)], y) == (True, False)


@pytest.mark.parametrize("last", [LogisticRegression(), LinearSVC()])
def test_texts(last):
    assert verdicts(make_pipeline(TfidfVectorizer(), last), *zipf_texts(4)) == (True, False)


def test_texts_without_their_rarest_words():
    texts, y = zipf_texts(4)
    model = fitted(make_pipeline(TfidfVectorizer(min_df=2), LogisticRegression()), texts, y)
    assert is_seen(model, texts, y, OLD)
    assert not is_seen(model, texts, y, NEW)


def test_texts_of_a_model_that_shows_no_features():
    texts, y = zipf_texts(4)
    hidden = fitted(make_pipeline(TfidfVectorizer(), LogisticRegression()), texts, y)
    model = FunctionClassifier(hidden.predict_proba, hidden.classes_)
    assert is_seen(model, texts, y, OLD[:300])
    assert not is_seen(model, texts, y, NEW)


def test_texts_that_are_already_sparse_rows():
    texts, y = zipf_texts(4)
    X = TfidfVectorizer().fit_transform(texts)
    model = fitted(LogisticRegression(), X, y)
    assert is_seen(model, X, y, OLD)
    assert not is_seen(model, X, y, NEW)


def test_classes_with_words_of_their_own_are_not_suspected():
    texts, y = zipf_texts(np.inf, 4000)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts[600:], y[600:])
    assert not is_seen(model, texts, y, OLD)


def test_dense_word_weights_are_not_suspected():
    texts, y = zipf_texts(10)
    X = TfidfVectorizer(max_features=200).fit_transform(texts).toarray()
    assert not is_seen(fitted(LogisticRegression(C=10), X, y), X, y, NEW)


def test_a_precomputed_kernel_is_not_taken_apart():
    kernel = rbf_kernel(X, X[:600])
    assert not is_seen(fitted(SVC(kernel="precomputed"), kernel, y), kernel, y, NEW)


@pytest.mark.parametrize(
    ("model", "pairwise"),
    [
        (SVC(kernel="precomputed"), rbf_kernel),
        (CalibratedClassifierCV(SVC(kernel="precomputed"), cv=2, ensemble=False), np.inner),
        (KNeighborsClassifier(metric="precomputed"), euclidean_distances),
    ],
)
def test_a_model_knows_its_own_precomputed_matrix(model, pairwise):
    matrix = pairwise(X.round()[:, :3], X.round()[:600, :3])
    model = fitted(model, matrix, y)
    assert is_seen(model, matrix, y, np.arange(600))
    assert not is_seen(model, matrix, y, NEW)


def test_labels_that_the_model_does_not_know_are_left_out():
    model = fitted(FOREST, X, y)
    assert is_seen(model, X, np.where(np.arange(1200) % 5, y, 7), OLD[:400])
    assert not is_seen(model, X, y + 7, OLD)


@pytest.mark.parametrize("rows", [NEW[:0], NEW[:1], NEW[:10], NEW[y[NEW] == 0], np.full(50, 700)])
def test_few_rows_or_one_class(rows):
    assert not is_seen(fitted(FOREST, X, y), X, y, rows)


def test_nothing_is_changed():
    model, rows = fitted(make_pipeline(StandardScaler(), FOREST), X, y), X[NEW]
    rows.flags.writeable = False
    before = pickle.dumps(model)
    has_memorised(model, rows, y[NEW], np.random.RandomState(0))
    assert pickle.dumps(model) == before


def test_known_places_in_new_rows_are_no_sign():
    rng = np.random.RandomState(0)
    X = np.c_[np.tile(rng.rand(300, 2), (2, 1)), rng.normal(size=(600, 3))]
    y = (X[:, 2] + rng.normal(size=600) > 0) * 1
    places = make_column_transformer((KNeighborsTransformer(), [0, 1]), remainder="passthrough")
    model = make_pipeline(places, LogisticRegression()).fit(X[:300], y[:300])
    assert not is_seen(model, X[300:], y[300:])
