import numpy as np
import pytest
from scipy.stats import binomtest

from sklearn_wuq._rejection import bounds


def one(p_values, starts=(0,), shares=(1.0,)):
    return bounds.HypothesisSequence(np.array(p_values), np.array(starts), np.array(shares))


@pytest.mark.parametrize(("rate", "level"), [(0.05, 0.1), (0.01, 0.1), (0.3, 0.004)])
def test_counts_agree_with_scipy_s_exact_test(rate, level):
    def p(errors, rows):
        return binomtest(int(errors), int(rows), rate, alternative="less").pvalue

    fewest = bounds.fewest_rows(rate, level)
    assert p(0, fewest) <= level < p(0, fewest - 1)
    none, most = bounds.most_errors(np.array([fewest - 1, 1000]), rate, level)
    assert none == -1
    assert p(most, 1000) <= level < p(most + 1, 1000)
    assert bounds.binomial_p_value(7, 300, rate) == pytest.approx(p(7, 300))


def test_a_failure_stops_only_the_budget_that_reached_it():
    tests = one([0.01, 0.06, 0.001, 0.02, 0.045, 0.06], [0, 3, 4], [0.5, 0.3, 0.2])
    passed, left = bounds.fallback_procedure(tests, 0.1)
    assert (passed.tolist(), left) == ([True, False, False, True, True, False], 0)


@pytest.mark.parametrize("seed", range(20))
def test_single_tests_share_the_budget_as_in_holm_s_procedure(seed):
    p = np.sort(np.random.default_rng(seed).random(5) ** 2 * 0.15)
    expected = np.logical_and.accumulate(p <= 0.1 / np.arange(5, 0, -1))
    assert np.ravel(bounds.share_budget([one([each]) for each in p], 0.1)).tolist() == list(
        expected
    )


def test_the_budget_bounds_the_chance_of_any_false_pass():
    """A p-value of 0 always hands its budget on, and a uniform one is the worst of a bad rule."""
    rng, mistakes = np.random.default_rng(0), []
    for a, b, c in rng.random((3000, 3)):
        sequences = [
            one([0, a, 0, b], [0, 2], [0.6, 0.4]),
            one([c, 0], [0, 1], [0.5, 0.5]),
            one([0]),
        ]
        first, second, _ = bounds.share_budget(sequences, 0.2)
        mistakes.append(first[1] or first[3] or second[0])
    # The three get 0.08, 0.053 and 0.067 of the budget, so one passes with chance 0.187.
    assert np.mean(mistakes) == pytest.approx(0.187, abs=0.015)
