"""EU rises on rows that are unlike the known ones, and the mean moves only when that matters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import BayesianLogisticRegression, Empirical, UncertaintyClassifier, quantify
from sklearn_wuq.metrics import ood_auroc
from tests.helpers import forest, two_gaussians, unaudited

X, y, _ = two_gaussians(800)
X_new, y_new, _ = two_gaussians(500, seed=1)
FAR = X_new + 8 * X.std(axis=0) * np.sign(X_new)
MODELS = [
    None,
    FrozenEstimator(forest().fit(*two_gaussians(300, seed=2)[:2])),
    HistGradientBoostingClassifier(max_iter=20),
    LogisticRegression(),
    GaussianNB(),
    KNeighborsClassifier(),
    DecisionTreeClassifier(),
    BayesianLogisticRegression(),
]
by_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def fit(model, rows, labels=y, **options):
    return UncertaintyClassifier(model, random_state=0, **options).fit(rows, labels)


def is_ignorant(model, rows):
    _, aleatoric, epistemic = model.predict_uncertainty(rows)
    return epistemic.min() > 0.45 and aleatoric.max() < 0.05


def assert_harmless(on, off, rows, labels):
    losses = [log_loss(labels, model.predict_proba(rows)) for model in (on, off)]
    totals = [model.predict_uncertainty(rows).total.mean() for model in (on, off)]
    assert losses[0] < 1.03 * losses[1]
    assert totals[0] < 1.06 * totals[1]


@by_model
def test_far_rows_are_unknown_and_ordinary_ones_keep_their_probabilities(model):
    on, off = fit(model, X), fit(model, X, novelty=None)
    assert is_ignorant(on, FAR)
    assert_harmless(on, off, X_new, y_new)


@by_model
def test_a_column_that_says_nothing_may_drift(model):
    wrapper, drifted = fit(model, X), X_new * [1, 1000]
    before, after = (log_loss(y_new, wrapper.predict_proba(rows)) for rows in (X_new, drifted))
    assert after < 1.1 * before
    assert wrapper.novelty_score(drifted).mean() > 0.95


@pytest.mark.parametrize("known", [np.full(800, 2024), np.arange(800), np.arange(800) // 700])
def test_a_year_or_an_identifier_may_move_on(known):
    model = fit(None, np.c_[X, known])
    moved = np.c_[X_new, known.max() + 1 + np.arange(500) * known.std()]
    assert log_loss(y_new, model.predict_proba(moved)) < 0.42


def test_a_gap_between_clusters_and_a_new_class_are_unfamiliar():
    model = fit(forest(), np.r_[X, X + 50], np.r_[y, y + 2])
    assert model.predict_uncertainty([[25, 25], [0, 50]]).epistemic.min() > 0.5
    rng = np.random.default_rng(0)
    labels, centres = np.arange(1000) % 4, rng.normal(0, 0.35, (4, 600))
    rows, known = centres[labels] + rng.normal(size=(1000, 600)), np.flatnonzero(labels[:700] < 3)
    model = fit(LogisticRegression(), rows[known], labels[known])
    assert ood_auroc(labels[700:] == 3, model.predict_uncertainty(rows[700:]).epistemic) > 0.95


@pytest.mark.parametrize("n_known", [100, 2000])
def test_awkward_columns_cause_few_false_alarms(n_known):
    rng, n = np.random.default_rng(0), 4000
    table = np.c_[
        rng.lognormal(0, 2, (n, 3)),
        rng.standard_cauchy((n, 2)),
        np.ones(n),
        np.eye(40)[rng.zipf(1.6, n) % 40],
        rng.exponential(size=(n, 20)) * (rng.random((n, 20)) < 0.01),
        np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
        np.full(n, np.nan),
    ]
    labels = np.log(table[:, 0]) + np.arctan(table[:, 3]) + table[:, 7] > rng.logistic(size=n)
    on, off = (fit(forest(), table[:n_known], labels[:n_known], novelty=v) for v in ("auto", None))
    assert_harmless(on, off, table[2000:], labels[2000:])


@pytest.mark.parametrize("codes", [np.array(["a", "b", "c", "d"]), np.array([10, 20, 40, 30])])
def test_what_preprocessing_hides_is_seen(codes):
    frame = pd.DataFrame({"kind": codes[(y + (X[:, 1] > 1)) % 3], "size": X[:, 0]})
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["kind"]), (SimpleImputer(), ["size"])
    )
    model = fit(make_pipeline(encode, LogisticRegression()), frame)
    usual = model.predict_uncertainty(frame).epistemic.mean()
    for hidden in (frame.assign(kind=codes[3]), frame.assign(size=np.nan)):
        assert model.novelty_score(hidden).min() == 1
        assert model.predict_uncertainty(hidden).epistemic.mean() > usual


def test_a_row_with_nothing_in_it_is_unknown_even_where_gaps_are_usual():
    rng = np.random.default_rng(0)
    rows = X[:, :1] + rng.normal(size=(800, 6))
    model = fit(None, np.where(rng.random(rows.shape) < 0.05, np.nan, rows))
    assert is_ignorant(model, np.full((1, 6), np.nan))


@pytest.mark.parametrize("wrap", [lambda model: model, CalibratedClassifierCV])
def test_columns_are_followed_by_name_and_dropped_ones_ignored(wrap):
    frame = pd.DataFrame(X * [1, 100], columns=["a", "b"]).assign(id=np.arange(800), site=1)
    columns = make_column_transformer((StandardScaler(), ["a", "b"]))
    model = fit(wrap(make_pipeline(columns, LogisticRegression())), frame)
    for other in (frame.iloc[:, ::-1], frame.assign(id=1e9, site=2), frame[["b", "a"]]):
        assert_allclose(model.predict_uncertainty(other), model.predict_uncertainty(frame))


def test_a_column_that_a_function_drops_is_ignored():
    model = fit(make_pipeline(FunctionTransformer(lambda rows: rows[:, :1]), forest()), X)
    moved = X_new + np.array([0, 1000])
    assert np.abs(model.predict_proba(moved) - model.predict_proba(X_new)).mean() < 0.02


def test_wide_sparse_rows_match_dense_ones():
    rng = np.random.default_rng(0)
    table = np.c_[X[:, :1], rng.poisson(0.02 + 0.05 * (np.arange(600) % 2 == y[:, None]))]
    dense, packed = (fit(forest(), form(table)) for form in (np.array, sparse.csc_matrix))
    expected = dense.predict_uncertainty(table[:50])
    assert_allclose(packed.predict_uncertainty(sparse.csr_array(table[:50])), expected, atol=1e-6)
    assert_allclose(packed.predict_uncertainty(table[:50]), expected, atol=1e-6)
    assert is_ignorant(packed, sparse.csr_array((1, 601)))


@pytest.mark.parametrize(
    "detector", [IsolationForest(), LocalOutlierFactor(), make_pipeline(LocalOutlierFactor())]
)
def test_a_detector_takes_the_place_of_the_distance(detector):
    model = fit(forest(), np.r_[X, X + 20], np.r_[y, y], novelty=detector)
    assert model.novelty_score([[10, 10]]) > 0.95
    assert model.predict_uncertainty(X_new).epistemic.mean() < 0.15
    assert not hasattr(detector, "n_features_in_")


@pytest.mark.parametrize("inner", [forest(), KNeighborsClassifier()])
def test_members_as_they_are_get_novelty_too(inner):
    model, both = unaudited(inner, novelty="auto").fit(X, y), np.r_[X_new, FAR]
    belief = model.predict_distribution(both)
    if isinstance(belief, Empirical):
        belief = Empirical(belief.probabilities, weights=belief.weights)
    assert is_ignorant(model, FAR)
    assert_allclose(model.predict_uncertainty(both), quantify(belief), atol=1e-11)


def test_the_stored_size_stops_growing_with_the_rows():
    small, large = (fit(LogisticRegression(), *two_gaussians(n)[:2]) for n in (10_000, 40_000))
    assert len(pickle.dumps(large)) < 1.05 * len(pickle.dumps(small))


def test_a_column_with_hardly_any_gaps_may_not_go_missing():
    rows = X.copy()
    rows[:2, 0] = np.nan
    total, _, epistemic = fit(None, rows).predict_uncertainty(X_new * [np.nan, 1])
    assert total.mean() > 0.4
    assert epistemic.mean() > 0.2


def test_new_levels_of_a_wide_category_are_ignorance():
    levels = np.random.default_rng(0).integers(400, size=1500)
    frame = pd.DataFrame({"shop": [f"s{level}" for level in levels]})
    total, aleatoric, _ = fit(None, frame, levels % 2).predict_uncertainty(frame[:1] + "x")
    assert total > 0.3 > 0.01 > aleatoric


def test_a_booster_s_integer_categories_are_categories():
    codes = np.random.default_rng(0).integers(8, size=800)
    model = fit(
        HistGradientBoostingClassifier(categorical_features=[0]), np.c_[2 * codes], codes % 2
    )
    assert is_ignorant(model, [[7]])


def test_a_rare_flag_that_decides_the_label_is_no_novelty():
    rows = np.c_[X[:, 0], np.arange(800) < 12]
    model = fit(forest(), rows, (rows[:, 0] > 1.5) | (rows[:, 1] > 0))
    assert model.predict_proba([[-1, 1], [0, 1]])[:, 1].min() > 0.75


def test_false_alarms_do_not_crowd_out_a_rare_class():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(26_000, 6))
    truth = 1 / (1 + np.exp(6.5 - 1.5 * rows.sum(axis=1) / np.sqrt(6)))
    model = fit(LogisticRegression(), rows[:6000], rng.random(6000) < truth[:6000])
    is_safe = truth[6000:] < 0.01
    assert np.mean(model.predict_proba(rows[6000:][is_safe])[:, 1] > 0.1) < 0.001


@pytest.mark.parametrize("n_groups", [1, 2])
def test_so_few_groups_that_none_can_test_another_change_nothing(n_groups):
    rows, labels = load_digits(return_X_y=True)
    plain, grouped = (
        UncertaintyClassifier(GaussianNB(), random_state=0).fit(rows[:600:2], labels[:600:2], **how)
        for how in ({}, {"groups": np.arange(300) % n_groups})
    )
    totals = [model.predict_uncertainty(rows[1:600:2]).total.mean() for model in (plain, grouped)]
    assert totals[1] == pytest.approx(totals[0], abs=0.03)
