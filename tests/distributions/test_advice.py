"""The advice for an array of the wrong shape works when it is followed."""

import numpy as np
import pytest

from sklearn_wuq import Empirical


@pytest.mark.parametrize("n_rows", [6, 300])
def test_draws_by_chain_are_not_taken_for_classes(n_rows):
    draws = np.random.default_rng(0).beta(2, 2, size=(2, 40, n_rows))
    with pytest.raises(ValueError, match=r"draws.reshape\(-1, n_samples\).T"):
        Empirical(draws)
    p = draws.reshape(-1, n_rows).T
    assert Empirical(np.stack([1 - p, p], axis=-1)).mean().shape == (n_rows, 2)


def test_classes_on_the_first_axis_are_found_in_a_large_array():
    members = np.random.default_rng(0).dirichlet(np.ones(3), size=(2000, 50))
    with pytest.raises(ValueError, match=r"transpose\(1, 2, 0\)"):
        Empirical(members.transpose(2, 0, 1))
