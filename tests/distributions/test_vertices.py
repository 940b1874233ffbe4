"""The shortcuts for members that are mixed with vertices, against the linear programme."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_wuq import Empirical, quantify
from sklearn_wuq.distributions._empirical import DeferredEmpirical
from sklearn_wuq.distributions._members import Members, MembersWithVertices
from sklearn_wuq.measures._quantify import bind_measure
from tests.helpers import by_definition


@pytest.mark.parametrize(("n_classes", "n_members"), [(2, 1), (2, 16), (3, 2), (4, 5), (6, 8)])
def test_the_measures_are_those_of_the_members_written_out(n_classes, n_members):
    rng, n_rows = np.random.default_rng(n_members), 40
    alpha = rng.choice([0.05, 1, 400], (n_rows, n_classes), p=[0.5, 0.3, 0.2])
    members = np.array([rng.dirichlet(row, n_members) for row in alpha])
    members[::4] = rng.multinomial(2, members[::4]) / 2  # Ties, zeros and ones.
    kept = rng.choice([1e-4, 0.1, 0.3, 0.5, 0.9, 1], (n_rows, 1))
    share = rng.choice([0, 0, 0.5, 1], (n_rows, 1)) * (1 - kept)
    inner = Members(members.transpose(2, 0, 1), None)
    mixed = MembersWithVertices(inner, kept, (1 - share) * inner.mean() + share / n_classes)
    expected = np.array(list(map(by_definition, mixed.values.transpose(1, 2, 0), mixed.weights)))
    assert_allclose(1 - mixed.expected_max(), expected[:, 1], atol=1e-12)
    assert_allclose(mixed.deviation(), expected[:, 2], atol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3, 40])
@pytest.mark.parametrize("measure", ["wasserstein", "entropy", "variance"])
def test_no_shortcut_changes_an_answer_whatever_the_batch(n_classes, measure):
    rng, n_rows, classes = np.random.default_rng(n_classes), 120, np.arange(n_classes)
    alpha = np.full((n_rows, n_classes), 0.3 / n_classes)
    alpha[:, 1] = rng.choice([0.1, 1, 300], n_rows)
    members = np.array([rng.dirichlet(row, 16) for row in alpha])
    kept = rng.choice([0.01, 0.2, 0.45, 0.55, 1], (n_rows, 1))
    share = rng.choice([0, 0, 0.9], (n_rows, 1)) * (1 - kept)
    mean = (1 - share) * members.mean(axis=1) + share / n_classes
    bound = bind_measure(measure, classes)

    def mixed(rows):
        inner = Members(members[rows].transpose(2, 0, 1), None)
        return DeferredEmpirical(MembersWithVertices(inner, kept[rows], mean[rows]), classes)

    whole = mixed(slice(None))
    expected = np.array(quantify(Empirical(whole.probabilities, weights=whole.weights), measure))
    assert_allclose(bound(whole), expected, atol=1e-10)
    assert np.shape(bound(mixed(slice(0)))) == (3, 0)
    alone = np.hstack([bound(mixed([row])) for row in range(n_rows)])
    assert_allclose(alone, expected, atol=1e-10)
