import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import config_context

from sklearn_wuq import Dirichlet, Empirical, quantify
from tests.helpers import by_definition, random_members

P = np.random.default_rng(0).dirichlet([1, 2, 3], (40, 7))
W = np.random.default_rng(1).random((40, 7))


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (np.log(P), "logits"),
        (np.where(np.arange(7)[:, None] == 4, np.nan, P), "member 4 contain NaN"),
        (P.transpose(0, 2, 1), "axes look swapped"),
        (P * 0.9, "Divide them"),
        (P[:, 0], "n_samples, n_members, n_classes"),
        (np.ones((3, 2, 1)), "At least 2 classes"),
    ],
)
def test_bad_probabilities_are_refused_with_the_cause(probabilities, message):
    with pytest.raises(ValueError, match=message):
        Empirical(probabilities)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": -W}, "non-negative"),
        ({"weights": 0 * W}, "all zero"),
        ({"weights": W[:, 0]}, "one per member"),
        ({"classes": ["a", "a", "b"]}, "3 distinct"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Empirical(P, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_sums_need_only_hold_to_the_dtype_s_precision(dtype):
    rough = softmax(np.random.default_rng(0).normal(size=(9, 5, 300)), axis=2).astype(dtype)
    exact = rough / rough.sum(axis=2, keepdims=True, dtype=np.float64)
    assert_allclose(quantify(Empirical(rough)), quantify(Empirical(exact)), atol=1e-14)


@pytest.mark.parametrize("weights", [None, W[0], W])
def test_rows_do_not_depend_on_blocks_or_on_each_other(weights):
    frozen = P.copy()
    frozen.flags.writeable = False
    belief = Empirical(frozen, weights=weights)
    whole = np.array(quantify(belief))
    with config_context(working_memory=1e-3):
        assert_array_equal(quantify(belief), whole)
    for index in (3, -1, [5, 2], slice(None, None, -3), np.arange(40) < 4, []):
        assert_array_equal(quantify(belief[index]), whole[:, index].reshape(3, -1))


def test_repr_is_short():
    assert repr(Empirical(P)) == "Empirical(n_samples=40, n_members=7, n_classes=3)"


@pytest.mark.parametrize("seed", range(40))
def test_the_median_attains_epistemic_uncertainty(seed):
    members, weights = random_members(np.random.default_rng(seed))
    belief = Empirical([members], weights=weights)
    q = belief.median()[0]
    parts = np.average(np.abs(members - q), axis=0, weights=weights) / 2
    assert q.min() >= 0
    assert q.sum() == pytest.approx(1, abs=1e-11)
    assert parts.sum() == pytest.approx(by_definition(members, weights)[2], abs=1e-9)
    assert_allclose(belief.epistemic_by_class()[0], parts, atol=1e-12)
    if weights is not None:
        repeated = Empirical([members.repeat(weights.astype(int), axis=0)])
        assert_allclose(repeated.median()[0], q, atol=1e-11)


def test_for_two_classes_it_is_the_ordinary_median():
    members = np.random.default_rng(0).dirichlet([1, 1], (20, 6))
    assert_allclose(Empirical(members).median(), np.median(members, axis=1))


def test_intervals_are_quantiles_and_skip_members_without_weight():
    expected = np.quantile(P, [0.2, 0.8], axis=1, method="inverted_cdf")
    assert_allclose(Empirical(P).interval(0.6), expected)
    ends = Empirical(P, weights=[0, 1, 1, 1, 1, 1, 0]).interval(1)
    assert_allclose(ends, [P[:, 1:6].min(axis=1), P[:, 1:6].max(axis=1)])
    with pytest.raises(ValueError, match="level"):
        Empirical(P).interval(95)


def test_samples_follow_the_weights():
    belief = Empirical([np.eye(3)], weights=[3, 0, 1])
    draws = belief.sample(4000, random_state=0)
    assert_allclose(draws.mean(axis=1), [[0.75, 0, 0.25]], atol=0.02)
    assert not draws[..., 1].any()
    assert_array_equal(draws, belief.sample(4000, random_state=0))
    with pytest.raises(MemoryError, match="fewer"):
        belief.sample(10**14)


@pytest.mark.parametrize("belief", [Empirical(P, weights=W), Dirichlet(P[:, 0] * 0.1)])
def test_the_updated_mean_follows_bayes_rule(belief):
    joint = belief.mean() * [0.2, 5, 0]
    assert_allclose(belief.update([0.2, 5, 0]).mean(), joint / joint.sum(axis=1, keepdims=True))


def test_update_handles_members_that_rule_the_evidence_out():
    updated = Empirical([[[1, 0], [0.5, 0.5]]]).update([0, 1])
    assert_allclose(quantify(updated), 0)
    with pytest.raises(ValueError, match="impossible"):
        Empirical([[[1, 0]]]).update([0, 1])


def test_distance_from_a_baseline_ignores_spread_and_matches_labels():
    belief = Dirichlet([[2, 4], [200, 400]], classes=["yes", "no"])
    for baseline in (
        [0.95, 0.05],
        Dirichlet([[95, 5]]),
        Dirichlet([[5, 95]], classes=["no", "yes"]),
        pd.Series({"no": 0.05, "yes": 0.95}),
    ):
        assert_allclose(belief.distance_from(baseline), 0.95 - 1 / 3)
    with pytest.raises(ValueError, match="sum to 1"):
        belief.distance_from([95, 5])
