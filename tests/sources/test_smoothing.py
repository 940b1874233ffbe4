import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from sklearn_wuq import Empirical, UncertaintyClassifier, quantify
from sklearn_wuq.sources._nodes import Nodes
from tests.helpers import classes_data, forest, two_gaussians

X, y, _ = two_gaussians(1000)
X_new, y_new, truth = two_gaussians(600, seed=1)
NOISE = np.minimum(truth, 1 - truth)
TREES = [
    forest(60),
    forest(40, bootstrap=False),
    ExtraTreesClassifier(40, random_state=0),
    BaggingClassifier(n_estimators=40, random_state=0),
]


def aleatoric_error(model):
    """One-hot trees report no noise, so their error is NOISE.mean(), which this counts as 1."""
    return np.abs(model.predict_uncertainty(X_new).aleatoric - NOISE).mean() / NOISE.mean()


def test_a_number_is_hierarchical_shrinkage():
    features, labels = classes_data()
    model = UncertaintyClassifier(forest(3), smoothing=7, novelty=None).fit(features, labels)
    members = model.predict_distribution(features[:10]).probabilities
    for row, tree in np.ndindex(10, 3):
        grown = model.estimator_.estimators_[tree]
        path = grown.decision_path(features[[row]]).indices
        fractions, sizes = grown.tree_.value[path, 0], grown.tree_.weighted_n_node_samples[path]
        expected = fractions[0] + 1 / (1 + 7 / sizes[:-1]) @ np.diff(fractions, axis=0)
        assert_allclose(members[row, tree], expected, atol=1e-14)


def test_the_tuning_shortcut_agrees_with_the_table():
    fitted = forest(6).fit(X, y)
    nodes = Nodes(fitted.estimators_, 2)
    leaves, counted = fitted.apply(X_new) + nodes.roots, np.tile([True, False, True], (600, 2))
    [mean] = nodes.shrunk_means(leaves, counted, [5.0])
    assert_allclose(mean, nodes.shrunk(5.0)[leaves[:, counted[0]]].mean(axis=1), atol=1e-13)


@pytest.mark.parametrize("trees", [*TREES, None])
def test_noise_is_found_where_it_is_and_not_invented(trees):
    model = UncertaintyClassifier(trees, random_state=0)
    assert aleatoric_error(model.fit(X, y)) < 0.5
    assert model.fit(X, X.sum(axis=1) > 0).predict_uncertainty(X_new).aleatoric.mean() < 0.05


@pytest.mark.parametrize("trees", TREES)
def test_a_frozen_forest_is_sound_on_held_out_and_on_training_rows(trees):
    frozen = FrozenEstimator(clone(trees).fit(X, y))
    held_X, held_y, _ = two_gaussians(300, seed=2)
    for rows in [
        (held_X, held_y),
        (X, y),
        (X[::-1], y[::-1]),
        (X[::2], y[::2]),
        (np.r_[held_X, X], np.r_[held_y, y]),
    ]:
        assert aleatoric_error(UncertaintyClassifier(frozen).fit(*rows)) < 0.6


@pytest.mark.parametrize("trees", [TREES[0], None])
@pytest.mark.parametrize("n_rows", [1200, 3000])
def test_copies_of_rows_do_not_hide_the_noise(trees, n_rows):
    model, rows = UncertaintyClassifier(trees, random_state=0), np.arange(n_rows) % 1000
    assert aleatoric_error(model.fit(X[rows], y[rows])) < 0.5


@pytest.mark.parametrize("trees", TREES[:3])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scale_of_weights_does_not_matter(trees, scale):
    model = UncertaintyClassifier(trees).fit(X, y, sample_weight=np.full(len(y), scale))
    assert aleatoric_error(model) < 0.5


@pytest.mark.parametrize("trees", TREES[:3])
def test_target_encoding_does_not_leak_into_the_tuning(trees):
    rng = np.random.default_rng(0)
    names, labels = rng.integers(400, size=(800, 2)), rng.integers(2, size=800)
    model = UncertaintyClassifier(make_pipeline(TargetEncoder(), trees), random_state=0)
    assert model.fit(names, labels).predict_uncertainty(names[:, ::-1]).aleatoric.mean() > 0.35


def test_flipped_labels_go_to_aleatoric_and_more_rows_lower_epistemic():
    def means(features, labels):
        model = UncertaintyClassifier(random_state=0).fit(features, labels)
        return np.mean(model.predict_uncertainty(X_new), axis=1)

    before = means(X, y)
    rise = means(X, y ^ (np.random.default_rng(0).random(len(y)) < 0.2)) - before
    assert rise[1] > max(3 * rise[2], 0.08)
    assert means(X[:100], y[:100])[2] > 1.3 * before[2]


@pytest.mark.parametrize("seed", range(3))
def test_labels_with_no_pattern_leave_some_epistemic_uncertainty(seed):
    labels = np.random.default_rng(seed + 1).integers(2, size=300)
    model = UncertaintyClassifier(random_state=0).fit(X[:300], labels)
    _, aleatoric, epistemic = np.mean(model.predict_uncertainty(X_new), axis=1)
    assert aleatoric > 0.4
    assert epistemic > 0.005


def test_the_integer_table_gives_the_exact_measure_of_its_distribution():
    features, labels = classes_data()
    model = UncertaintyClassifier(forest(), novelty=None).fit(features, labels)
    members = model.predict_distribution(features).probabilities
    assert (members.sum(axis=2) == 1).all()
    assert_allclose(model.predict_uncertainty(features), quantify(Empirical(members)), atol=1e-15)


def test_a_frozen_forest_needs_rows_only_for_tuning():
    frozen = FrozenEstimator(forest().fit(X, y))
    assert aleatoric_error(UncertaintyClassifier(frozen, smoothing=30, novelty=None).fit()) < 0.6
    assert (
        UncertaintyClassifier(frozen, smoothing=30).fit(X).predict_uncertainty([[99, 99]])[2] > 0.49
    )
    with pytest.raises(ValueError, match="needs labels"):
        UncertaintyClassifier(frozen).fit(X)
    with pytest.raises(ValueError, match="novelty=None"):
        UncertaintyClassifier(frozen).fit()
    with pytest.raises(ValueError, match="knows only"):
        UncertaintyClassifier(frozen).fit(X, y + 1)


@pytest.mark.parametrize("options", [{"max_samples": 0.1}, {"class_weight": {0: 1, 1: 10}}])
def test_small_or_reweighted_trees_still_report_noise(options):
    model = UncertaintyClassifier(forest(60, **options)).fit(X, y)
    assert model.predict_uncertainty(X_new).aleatoric.mean() > 0.1


@pytest.mark.parametrize("trees", [TREES[0], None])
@pytest.mark.parametrize(("jitter", "is_declared"), [(0.02, False), (0.15, True)])
def test_visits_of_one_patient_do_not_vouch_for_each_other(trees, jitter, is_declared):
    rng, groups = np.random.default_rng(0), np.arange(1600) // 4
    visits = np.c_[X, rng.normal(size=(1000, 3))][groups] + rng.normal(0, jitter, (1600, 5))
    model = UncertaintyClassifier(trees, random_state=0)
    model.fit(visits, y[groups], groups=groups if is_declared else None)
    new = np.c_[X_new, rng.normal(size=(600, 3))]
    assert model.score(new, y_new) > 0.8
    assert model.predict_uncertainty(new).aleatoric.mean() == pytest.approx(0.16, abs=0.06)


def test_a_class_that_a_frozen_forest_never_saw_is_left_out_of_the_tuning():
    frozen, labels = FrozenEstimator(forest().fit(X, y)), np.r_[7, y_new[1:]]
    assert aleatoric_error(UncertaintyClassifier(frozen).fit(X_new, labels)) < 0.6
