from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy

from sklearn_wuq import Dirichlet, Empirical, Uncertainty, quantify
from tests.helpers import of_one_row, random_members

RIVALS = ["entropy", "pairwise_entropy", "variance", "zero_one"]


@pytest.mark.parametrize("seed", range(30))
def test_members_against_the_definitions(seed):
    members, weights = random_members(np.random.default_rng(seed))
    w = np.ones(len(members)) if weights is None else weights
    kept, w = members[w > 0], w[w > 0] / w.sum()
    mean, noise = w @ kept, w @ entropy(kept, base=2, axis=1)
    pairs = product(range(len(kept)), repeat=2)
    divergence = sum(w[i] * w[j] * entropy(kept[i], kept[j], base=2) for i, j in pairs)
    expected = {
        "entropy": (entropy(mean, base=2), noise),
        "pairwise_entropy": (noise + divergence, noise),
        "variance": (mean @ (1 - mean), w @ (kept * (1 - kept)).sum(axis=1)),
        "zero_one": (1 - mean.max(), w @ (1 - kept.max(axis=1))),
    }
    for name, (total, aleatoric) in expected.items():
        found = of_one_row(members, weights, name)
        assert_allclose(found, [total, aleatoric, total - aleatoric], atol=1e-12)
        assert (found >= 0).all()


@pytest.mark.parametrize("measure", RIVALS)
def test_dirichlet_closed_forms_against_sampling(measure):
    draws = np.random.default_rng(0).dirichlet([2, 1.5, 6], 200_000)
    found = np.ravel(quantify(Dirichlet([[2, 1.5, 6]]), measure))
    assert_allclose(found, of_one_row(draws, None, measure), atol=4e-3)


@pytest.mark.parametrize("measure", RIVALS)
def test_identical_members_never_round_below_zero(measure):
    members = np.random.default_rng(0).dirichlet(np.ones(5), (300, 1)).repeat(7, axis=1)
    epistemic = quantify(Empirical(members), measure).epistemic
    assert 0 <= epistemic.min() <= epistemic.max() < 1e-14


def test_a_user_s_measure_is_called_and_checked():
    belief = Dirichlet([[1, 3]])
    assert quantify(belief, lambda d: Uncertainty(*d.mean().T[[0, 1, 1]])).total == [0.25]
    with pytest.raises(ValueError, match="must return Uncertainty"):
        quantify(belief, lambda d: d.mean())
    with pytest.raises(ValueError, match="measure must be one of"):
        quantify(belief, "gini")
    with pytest.raises(TypeError, match="Empirical"):
        quantify(np.ones((1, 1, 2)) / 2)
