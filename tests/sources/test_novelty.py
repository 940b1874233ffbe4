import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_wuq import UncertaintyClassifier, quantify
from sklearn_wuq.sources._distance_novelty import DistanceNovelty
from tests.helpers import forest, two_gaussians

X, y, _ = two_gaussians(600)
X_new = two_gaussians(300, seed=1)[0]
FAR = X_new + 8 * X.std(axis=0) * np.sign(X_new)
BOTH = np.r_[X_new, FAR]


@pytest.mark.parametrize(
    "model", [None, forest(), FrozenEstimator(forest().fit(X, y)), LogisticRegression()]
)
def test_far_rows_become_unsure_and_the_rest_stay_as_they_were(model):
    on, off = (
        UncertaintyClassifier(model, novelty=novelty, random_state=0).fit(X, y)
        for novelty in ("auto", None)
    )
    assert on.predict_uncertainty(FAR).epistemic.min() > 0.49
    same = np.equal(on.predict_uncertainty(X_new), off.predict_uncertainty(X_new)).all(axis=0)
    assert same.mean() >= 0.98
    assert_array_equal(on.predict(BOTH), off.predict(BOTH))
    assert_allclose(
        on.predict_uncertainty(BOTH), quantify(on.predict_distribution(BOTH)), atol=1e-11
    )


def test_a_gap_between_clusters_is_novel():
    clusters = np.r_[X, X + 50]
    assert_array_equal(DistanceNovelty(clusters).shares([[25, 25], [0, 50], [50, 50]]), [1, 1, 0])


@pytest.mark.parametrize("n_known", [100, 2000])
def test_awkward_columns_cause_no_false_alarms(n_known):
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
    assert np.mean(DistanceNovelty(table[:n_known]).shares(table[2000:]) > 0) < 0.02


def test_wide_sparse_rows_match_dense_ones():
    table = np.random.default_rng(0).poisson(0.1, (400, 600)).astype(float)
    table[-1] += 30
    dense = DistanceNovelty(table[:300]).shares(table[300:])
    packed = sparse.csc_matrix(table)
    assert_allclose(DistanceNovelty(packed[:300]).shares(packed[300:]), dense)
    assert dense[-1] == 1


def test_distance_is_judged_on_what_the_last_step_sees():
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows[:, :1]), forest())
    model = UncertaintyClassifier(pipeline).fit(X, y)
    shifted = X_new + np.array([0, 1000])
    assert_array_equal(model.predict_uncertainty(shifted), model.predict_uncertainty(X_new))


@pytest.mark.parametrize(
    "detector", [IsolationForest(), LocalOutlierFactor(), make_pipeline(LocalOutlierFactor())]
)
@pytest.mark.parametrize("model", [forest(), GaussianNB(), KNeighborsClassifier()])
def test_any_detector_works_with_any_model(detector, model):
    wrapper = UncertaintyClassifier(model, novelty=detector, random_state=0).fit(X, y)
    assert np.median(wrapper.predict_uncertainty(FAR).epistemic) > 0.45
    assert wrapper.predict_uncertainty(X_new).epistemic.mean() < 0.15
    assert_allclose(wrapper.predict_proba(BOTH), wrapper.predict_distribution(BOTH).mean())
    assert not hasattr(detector, "n_features_in_")


def test_auto_leaves_bayesian_models_alone():
    models = (
        UncertaintyClassifier(GaussianNB(), novelty=n, random_state=0) for n in ("auto", None)
    )
    assert_array_equal(*(model.fit(X, y).predict_uncertainty(FAR) for model in models))
