"""Costs that depend on the true class alone, against SciPy's solver on the transport problem."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from sklearn_wuq import Empirical, quantify
from sklearn_wuq.distributions._members import Members
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.measures._base import KINDS
from sklearn_wuq.measures._transport import _barycentre_cost, parts_under_stakes


def solved(stakes, members, weights):
    cost = stakes[:, None] * (1 - np.eye(len(stakes)))
    return weights @ (members @ cost).min(axis=1), _barycentre_cost(cost, members, weights)


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize("kind", ["soft", "votes", "weighted", "vertices", "weighted vertices"])
@pytest.mark.parametrize("n_staked", [1, 7])
def test_it_agrees_with_the_solver(n_classes, kind, n_staked):
    rng = np.random.default_rng(n_classes)
    logits = 2 * rng.normal(size=(6, 9, n_classes))
    members = np.eye(n_classes)[logits.argmax(axis=2)] if kind == "votes" else softmax(logits, 2)
    stakes = rng.lognormal(0, 2, (6, n_classes))
    stakes[0, 0], stakes[1], stakes[2] = 0, 0, 3
    stakes[:, n_staked:] = 1
    weights = rng.dirichlet(np.ones(9), 6) if "weighted" in kind else None
    vertices = rng.dirichlet(np.ones(n_classes + 1), 6)[:, 1:] if "vertices" in kind else None

    rows = Members(members.transpose(2, 0, 1), weights)
    found = np.transpose(parts_under_stakes(stakes, KINDS, rows, vertices))
    for row in range(6):
        own, shares = members[row], np.full(9, 1 / 9) if weights is None else weights[row]
        if vertices is not None:
            own = np.r_[own, np.eye(n_classes)]
            shares = np.r_[shares * (1 - vertices[row].sum()), vertices[row]]
        assert_allclose(found[row], solved(stakes[row], own, shares), atol=1e-8)


def test_such_a_cost_matrix_has_no_limit_on_its_size():
    """With equal stakes it is a multiple of the plain measure."""
    belief = Empirical(np.random.default_rng(0).dirichlet(np.full(300, 0.02), (4, 50)))
    found = quantify(belief, Wasserstein(cost=5 * (1 - np.eye(300))))
    assert_allclose(found, 5 * np.array(quantify(belief)), atol=1e-9)
