"""The split between noise and ignorance follows the user's data and the model's own members."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_wuq import (
    BayesianLogisticRegression,
    Empirical,
    FunctionClassifier,
    PrecomputedClassifier,
    RejectionClassifier,
    UncertaintyClassifier,
    predict_uncertainty,
    quantify,
)
from tests.helpers import forest, nearest_centres, two_gaussians

X_new, _, TRUTH = two_gaussians(1000, 99)


def wrap(model):
    return UncertaintyClassifier(model, random_state=0)


def mean_eu(model, X=X_new):
    return predict_uncertainty(model, X).epistemic.mean()


def test_without_noise_the_uncertainty_is_ignorance_and_with_many_rows_it_is_noise():
    X, y = nearest_centres(1500)
    clean = RejectionClassifier(forest(40), coverage=0.8, random_state=0).fit(X[:700], y[:700])
    decision = clean.decide(X[700:])
    assert np.mean(decision.reason[~decision.accepted] == "epistemic") > 0.9
    assert decision.uncertainty.aleatoric.mean() < 0.5 * decision.uncertainty.total.mean()
    noisy = RejectionClassifier(forest(40), coverage=0.8, random_state=0)
    decision = noisy.fit(*two_gaussians(3000)[:2]).decide(X_new)
    assert np.mean(decision.reason[~decision.accepted] == "epistemic") < 0.05
    assert clean.estimator_.audit_.spread == noisy.estimator_.audit_.spread == "learning curve"


@pytest.mark.parametrize(
    ("model", "origin"),
    [
        (LogisticRegression(), "learning curve"),
        (BaggingClassifier(LogisticRegression()), "members"),
        (BayesianLogisticRegression(), "posterior"),
    ],
)
def test_eu_of_a_correct_model_falls_as_the_root_of_its_rows(model, origin):
    few, many = (
        make_pipeline(StandardScaler(), wrap(model)).fit(*two_gaussians(n)[:2])
        for n in (300, 30_000)
    )
    assert 5 < mean_eu(few) / mean_eu(many) < 20
    assert many[-1].audit_.spread == origin


@pytest.mark.parametrize("n_rows", [40, 2000])
def test_a_correct_posterior_is_kept(n_rows):
    X, y, _ = two_gaussians(n_rows, 3)
    bare = BayesianLogisticRegression(random_state=0).fit(X, y).predict_uncertainty(X_new)
    wrapped = wrap(BayesianLogisticRegression(random_state=0)).set_params(novelty=None).fit(X, y)
    assert_allclose(wrapped.predict_uncertainty(X_new), bare, rtol=0.15, atol=0.005)


def test_a_posterior_of_the_wrong_form_is_not_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 2))
    truth = expit(2 * X[:, 0] * X[:, 1] + X[:, 0])
    model = wrap(BayesianLogisticRegression()).fit(X[:1500], rng.random(1500) < truth[:1500])
    distance = np.abs(model.predict_proba(X[1500:])[:, 1] - truth[1500:]).mean()
    assert model.audit_.spread == "learning curve"
    assert 0.6 < mean_eu(model, X[1500:]) / distance < 1.7


def test_members_that_never_differ_do_not_hide_what_the_curve_finds():
    twins = VotingClassifier([(name, LogisticRegression()) for name in "ab"], voting="soft")
    X, y, _ = two_gaussians(400)
    assert mean_eu(wrap(twins).fit(X, y)) > 0.5 * mean_eu(wrap(LogisticRegression()).fit(X, y))


@pytest.mark.parametrize(
    ("model", "least"),
    [
        (BayesianLogisticRegression(), 2.7),
        (BaggingClassifier(LogisticRegression(), 20), 2.7),
        (make_pipeline(FunctionTransformer(lambda X: X.argmax(1)[:, None]), CategoricalNB()), 2.7),
        (forest(min_samples_leaf=3), 1.5),
    ],
)
def test_a_rare_category_gets_more_eu(model, least):
    """Its true probability is known five times less well, from 25 times fewer rows."""
    rng = np.random.default_rng(0)
    levels = rng.permutation(np.repeat(np.arange(6), [500, 500, 500, 20, 20, 20]))
    y = rng.random(len(levels)) < np.array([0.3, 0.5, 0.7])[levels % 3]
    fitted = wrap(model).fit(np.eye(6)[levels], y, groups=np.arange(len(y)))
    assert mean_eu(fitted, np.eye(6)[3:]) > least * mean_eu(fitted, np.eye(6)[:3])


def stored_members(n_rows, sharpness=1):
    """Return two members' scores, which differ on every other row, and labels from either one."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n_rows, 1)) + np.outer(np.arange(n_rows) % 2, [-4, 4])
    truth = expit(logits[np.arange(n_rows), rng.integers(2, size=n_rows)])
    return expit(sharpness * logits), rng.random(n_rows) < truth


def test_stored_members_that_the_labels_bear_out_keep_their_own_split():
    model = wrap(PrecomputedClassifier([[0], [1]], [False, True])).fit(*stored_members(2000))
    rows = np.array([[0.5, 0.5], [0.02, 0.98]])
    own = quantify(Empirical(np.stack([1 - rows, rows], axis=2)))
    assert_allclose(model.predict_uncertainty(rows), own, atol=0.08)
    assert model.audit_.spread == "members"


def test_members_still_count_where_the_labels_correct_their_mean():
    model = wrap(PrecomputedClassifier([[0], [1]], [False, True])).fit(*stored_members(4000, 3))
    agree, differ = model.predict_uncertainty([[0.5, 0.5], [0.02, 0.98]]).epistemic
    assert model.audit_.weight > 0.5
    assert differ > 1.5 * agree


def test_hard_votes_are_not_taken_for_a_posterior():
    """Each member is a label drawn from the truth, so their mean is right and all is noise."""
    rng, (X, y, truth) = np.random.default_rng(0), two_gaussians(3000)
    X = np.c_[rng.random((3000, 60)) < truth[:, None], X]
    model = wrap(PrecomputedClassifier([[j] for j in range(60)], [0, 1])).fit(X, y)
    assert model.predict_uncertainty(X).aleatoric.mean() == pytest.approx(0.16, abs=0.03)


def test_stored_trees_get_the_split_of_their_forest():
    trained, held = forest(min_samples_leaf=3).fit(*two_gaussians(3000, 1)[:2]), two_gaussians(400)

    def trees(X):
        return np.stack([tree.predict_proba(X) for tree in trained.estimators_], axis=1)

    models = FunctionClassifier(trees, [0, 1]), FrozenEstimator(trained)
    assert_allclose(*(mean_eu(wrap(model).fit(*held[:2])) for model in models), rtol=0.02)


def test_members_that_overfit_move_eu_between_rows_and_leave_its_level():
    """On their training rows, such members disagree far more than on new ones."""
    voters = [("trees", ExtraTreesClassifier(30)), ("linear", LogisticRegression())]
    model = wrap(VotingClassifier(voters, voting="soft")).fit(*two_gaussians(800)[:2])
    with_members, model._predictor.audit.spread.member_weight = mean_eu(model), 0
    assert with_members == pytest.approx(mean_eu(model), rel=0.15)
    assert with_members != mean_eu(model)


def test_a_frozen_model_s_split_is_assumed_until_its_training_rows_are_given():
    X, y, _ = two_gaussians(20_000)
    model, held = wrap(FrozenEstimator(LogisticRegression().fit(X, y))), two_gaussians(300, 1)[:2]
    assumed = mean_eu(model.fit(*held))
    assert (model.audit_.spread, model.audit_.curve) == ("assumption", None)
    assert "X_train" in str(model.audit_)
    assert mean_eu(model.fit(*two_gaussians(10_000, 1)[:2])) < assumed / 2
    assert mean_eu(model.fit(*held, X_train=X, y_train=y)) < assumed / 2
    assert (model.audit_.spread, model.audit_.curve.n_rows) == ("learning curve", 20_000)
    assert model.set_params(seen=True).fit(X, y).audit_.spread == "learning curve"


def test_the_audit_says_why_nothing_was_measured():
    X, y, _ = two_gaussians(200)
    function = FunctionClassifier(lambda X: 2 * X[:, 0], [0, 1], output="logit")
    rows = np.arange(600) % 60
    assert "votes" in wrap(function).fit(X, y).audit_.remedy
    assert "100 distinct" in wrap(LogisticRegression()).fit(X[rows], y[rows]).audit_.remedy
    few_groups = wrap(LogisticRegression()).fit(X, y, groups=np.arange(200) % 3)
    assert "groups" in few_groups.audit_.remedy


class Recorder(LogisticRegression):
    """Notes, of the identifiers in the last column, those that it learns from and is asked."""

    def fit(self, X, y, sample_weight=None):
        self.rows_, self.labels_, self.weights_, self.asked_ = X[:, -1], y, sample_weight, []
        FITS.append(self)
        return super().fit(X[:, :-1], y, sample_weight)

    def decision_function(self, X):
        self.asked_ += X[:, -1].tolist()
        return super().decision_function(X[:, :-1])


FITS = []


def test_the_copies_respect_groups_weights_and_rare_classes():
    X, y, _ = two_gaussians(1600)
    y[:12], ids, weights = 2, np.arange(1600), np.arange(1600) % 5
    groups = np.where(y == 2, -1 - ids, ids // 4)
    FITS.clear()
    wrap(Recorder()).fit(np.c_[X, ids], y, groups=groups, sample_weight=weights)
    small = [copy for copy in FITS if len(copy.rows_) < 400]
    assert len(small) == 3
    for copy in small:
        rows, asked = copy.rows_.astype(int), np.array(copy.asked_, dtype=int)
        assert len(asked)
        assert not set(groups[rows]) & set(groups[asked])
        assert (copy.weights_ == weights[rows]).all()
        assert np.count_nonzero(copy.labels_ == 2) >= 5


def test_the_copies_of_a_frozen_model_are_bounded():
    X, y, _ = two_gaussians(100_500)
    X = np.c_[X, np.arange(len(y))]
    frozen = FrozenEstimator(Recorder().fit(X[500:], y[500:]))
    FITS.clear()
    wrap(frozen).fit(X[:500], y[:500], X_train=X[500:], y_train=y[500:])
    assert [round(len(copy.rows_), -2) for copy in FITS] == [5000] * 3


@pytest.mark.parametrize("n_others", [1, 4])
def test_the_correction_adds_no_certainty_between_the_labelled_rows(n_others):
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice([-1, 1], 800) * rng.uniform(4, 7, 800), rng.normal(size=(800, n_others))]
    model = wrap(forest(50, min_samples_leaf=5))
    model.fit(X, rng.random(800) < expit(3 * np.cos(2 * X[:, 0])))
    gap = np.c_[rng.uniform(-2, 2, 300), rng.normal(size=(300, n_others))]
    own = model.estimator_.predict_proba(gap)
    assert model.audit_.weight > 0.3
    purity = np.square(model.predict_proba(gap)).sum(axis=1)
    assert (purity < np.square(own).sum(axis=1) + 1e-9).all()


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99, 0.999])
def test_an_interval_holds_at_least_its_level_of_a_kept_posterior(level):
    rng, noise = np.random.default_rng(0), ndtri((np.arange(32) + 0.5) / 32)
    centres = rng.normal(size=20_000)
    truth, X = expit(centres + 0.5 * rng.normal(size=20_000)), centres[:, None] + 0.5 * noise
    stored = PrecomputedClassifier([[j] for j in range(32)], [False, True], output="logit")
    model = wrap(stored).fit(X[:1000], rng.random(1000) < truth[:1000])
    lower, upper = (end[:, 1] for end in model.predict_distribution(X)[1000:].interval(level))
    missed = np.mean((truth[1000:] < lower) | (truth[1000:] > upper))
    assert missed < 1.1 * (1 - level)
    assert level > 0.9 or missed > 0.45 * (1 - level)


@pytest.mark.parametrize("outer", [None, {"novelty": None}, {}])
def test_intervals_grow_with_every_level(outer):
    model = wrap(forest())
    model = model if outer is None else wrap(model).set_params(smoothing=None, **outer)
    belief = model.fit(*two_gaussians(500)[:2]).predict_distribution(X_new[:50])
    widths = [np.ptp(belief.interval(level), axis=0).mean() for level in (0.6, 0.89, 0.93, 0.99)]
    assert (np.diff(widths) > 0.005).all()


@pytest.mark.parametrize("smoothing", [0, 5.0])
@pytest.mark.parametrize("model", [LogisticRegression(), BaggingClassifier(LogisticRegression())])
def test_a_number_as_smoothing_needs_trees(model, smoothing):
    with pytest.raises(ValueError, match=r"shrinks the leaves.*smoothing=None"):
        UncertaintyClassifier(model, smoothing=smoothing).fit(*two_gaussians(60)[:2])


def test_the_audit_s_cross_validation_does_not_see_the_labels_that_it_scores():
    """No prediction beats even odds on random labels, but 30 offsets can if they have seen them."""
    losses = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y = np.r_[np.arange(30), rng.integers(30, size=150)]
        tilted = 2 * rng.normal(size=30) + 0.01 * rng.normal(size=(180, 30))
        stored = PrecomputedClassifier(list(range(30)), np.arange(30), output="logit")
        losses.append(wrap(stored).fit(tilted, y).audit_.log_loss_after)
    assert np.mean(losses) > np.log(30)


def test_a_rare_class_has_as_much_ignorance_as_its_few_rows_leave():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 3))
    truth, claimed, real = expit(1.5 * rows[:, 0] - 4.3), 0, 0
    for _ in range(5):
        X = rng.normal(size=(400, 3))
        model = wrap(forest()).fit(X, rng.random(400) < expit(1.5 * X[:, 0] - 4.3))
        claimed += mean_eu(model, rows)
        real += np.abs(model.predict_proba(rows)[:, 1] - truth).mean()
    assert 0.6 < claimed / real < 1.5


def test_even_odds_in_a_stretch_without_rows_are_not_called_noise():
    """The probability steps from .2 to .8 somewhere between -2 and 2."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice([-1, 1], 500) * rng.uniform(2, 4, 500), rng.normal(size=500)]
    model = wrap(forest()).fit(X, rng.random(500) < np.where(X[:, 0] > 0, 0.8, 0.2))
    _, aleatoric, epistemic = model.predict_uncertainty([[0, 0], [3, 0]])
    assert aleatoric[0] < 0.3
    assert epistemic[0] > 0.18 > 3 * epistemic[1]
    lower, upper = model.predict_distribution([[0, 0]]).interval(0.9)
    assert lower[0, 1] < 0.2 < 0.8 < upper[0, 1]


@pytest.mark.parametrize("form", ["copies in groups", "large weights", "tiny weights"])
def test_a_posterior_is_no_surer_or_vaguer_for_how_its_rows_are_counted(form):
    ratios = []
    for seed in range(4):
        X, y, _ = two_gaussians(400, seed)
        plain, other = (wrap(BayesianLogisticRegression(prior_scale=30)) for _ in range(2))
        if form == "copies in groups":
            rows = np.arange(400).repeat(4)
            other.fit(X[rows], y[rows], groups=rows)
        else:
            other.fit(X, y, sample_weight=np.full(400, 4 if form == "large weights" else 0.05))
        ratios.append(mean_eu(other) / mean_eu(plain.fit(X, y)))
    assert 0.75 < np.mean(ratios) < 1.7


def test_rows_in_a_cyclic_order_make_no_empty_stretch():
    X, y, _ = two_gaussians(3000)
    X[:, 1] = np.arange(3000) % 4 * 10 + X[:, 1] / 2  # Four machines take turns.
    epistemic = wrap(LogisticRegression()).fit(X, y).predict_uncertainty(X + 1e-3).epistemic
    by_machine = epistemic.reshape(-1, 4).mean(axis=0)
    assert by_machine.max() < 1.5 * by_machine.min()
