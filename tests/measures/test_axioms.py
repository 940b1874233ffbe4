"""The axioms A0 to A8, each in the form that holds. docs/measures.md has the same table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_wuq import Dirichlet, quantify
from tests.helpers import of_one_row, random_members

ALL = ["wasserstein", "entropy", "pairwise_entropy", "variance", "zero_one"]
BOUNDED = [name for name in ALL if name != "pairwise_entropy"]
TU, AU, EU = range(3)
SLACK = 1e-12


def cases():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        members, weights = random_members(rng)
        yield members, weights, members.shape[1], rng


@pytest.mark.parametrize("measure", ALL)
def test_a0_a3_parts_lie_between_zero_and_the_total(measure):
    for members, weights, _, _ in cases():
        parts = of_one_row(members, weights, measure)
        assert ((parts >= 0) & (parts <= parts[TU])).all()


@pytest.mark.parametrize("measure", ALL)
def test_a1_aleatoric_runs_from_a_vertex_to_the_centre(measure):
    for members, _, k, _ in cases():
        centre = of_one_row([np.ones(k) / k], None, measure)[AU]
        assert centre + SLACK >= of_one_row(members[:1], None, measure)[AU]
        assert of_one_row(np.eye(k)[:1], None, measure)[AU] == 0


@pytest.mark.parametrize("measure", ALL)
def test_a2_epistemic_runs_from_a_point_to_equal_vertices(measure):
    for members, _, k, _ in cases():
        assert of_one_row(members[:1], None, measure)[EU] < SLACK
        most = of_one_row(np.eye(k), None, measure)[EU]
        assert most + SLACK >= of_one_row(np.eye(k), members[0], measure)[EU]


@pytest.mark.parametrize("measure", BOUNDED)
def test_a4_total_is_largest_for_the_uniform_dirichlet(measure):
    for members, weights, k, _ in cases():
        most = quantify(Dirichlet([np.ones(k)]), measure).total
        assert most + SLACK >= of_one_row(members, weights, measure)[TU]


def test_pairwise_entropy_breaks_a4():
    total = quantify(Dirichlet([[1, 1], [0.1, 0.1]]), "pairwise_entropy").total
    assert total[1] > total[0]


@pytest.mark.parametrize("measure", ALL)
def test_a5_a_mean_preserving_spread_never_lowers_epistemic(measure):
    for members, _, _, rng in cases():
        step = members * (rng.random(members.shape) - 0.5)
        step -= members * step.sum(axis=1, keepdims=True)
        spread = np.vstack([members + step, members - step])
        assert (
            of_one_row(spread, None, measure)[EU] + SLACK >= of_one_row(members, None, measure)[EU]
        )


@pytest.mark.parametrize("measure", ["wasserstein", "zero_one"])
def test_a5_holds_in_its_weak_form_only(measure):
    assert of_one_row([[0.9, 0.1], [0.1, 0.9]], None, measure)[EU] == pytest.approx(0.4)
    assert of_one_row([[1, 0], [0.8, 0.2], [0.1, 0.9]], [1, 1, 2], measure)[EU] == pytest.approx(
        0.4
    )


@pytest.mark.parametrize("measure", ["wasserstein", "variance"])
def test_a6_a_shift_keeps_epistemic(measure):
    for members, weights, k, rng in cases():
        here, there = (members / 2 + rng.dirichlet(np.ones(k)) / 2 for _ in range(2))
        assert_allclose(*(of_one_row(m, weights, measure)[EU] for m in (here, there)), atol=SLACK)


@pytest.mark.parametrize("measure", ["entropy", "pairwise_entropy", "zero_one"])
def test_the_other_measures_break_a6(measure):
    centred = of_one_row([[0.4, 0.6], [0.6, 0.4]], None, measure)[EU]
    assert abs(of_one_row([[0.05, 0.95], [0.25, 0.75]], None, measure)[EU] - centred) > 0.02


@pytest.mark.parametrize("measure", BOUNDED)
def test_a7_a_pair_of_labels_is_no_more_uncertain_than_both_apart(measure):
    for seed in range(40):
        members, weights = random_members(np.random.default_rng(seed), 6)
        apart = (of_one_row(members.reshape(-1, 2, 3).sum(a), weights, measure)[TU] for a in (1, 2))
        assert of_one_row(members, weights, measure)[TU] <= sum(apart) + SLACK


def test_pairwise_entropy_breaks_a7():
    pairs = np.array([[0.5, 0, 0, 0.5], [0, 0.5, 0.5, 0]])  # Each label alone is a fair coin.
    assert of_one_row(pairs, None, "pairwise_entropy")[TU] > 2


@pytest.mark.parametrize("measure", ALL)
def test_a8_independent_labels_add_up_for_entropy_and_multiply_otherwise(measure):
    for first, _, k, rng in cases():
        second = rng.dirichlet([1, 1], 3)
        both = np.einsum("ia,jb->ijab", first, second).reshape(-1, 2 * k)
        a, b, joint = (of_one_row(m, None, measure)[TU] for m in (first, second, both))
        assert joint == pytest.approx(a + b if "entropy" in measure else 1 - (1 - a) * (1 - b))


def test_two_fair_coins_break_a8():
    assert (of_one_row([[0.5] * 2])[TU], of_one_row([[0.25] * 4])[TU]) == (0.5, 0.75)


def test_ranges_and_their_extreme_cases():
    for members, weights, k, _ in cases():
        top = (k - 1) / k
        assert of_one_row(members, weights).max() <= top + SLACK
        assert_allclose(of_one_row(np.eye(k)), [top, 0, top], atol=SLACK)
        assert_allclose(of_one_row([np.ones(k) / k]), [top, top, 0], atol=SLACK)


def test_no_aleatoric_uncertainty_does_not_imply_the_most_epistemic():
    assert_allclose(of_one_row([[1, 0]] * 3 + [[0, 1]]), [0.25, 0, 0.25])


def test_the_parts_can_add_up_to_more_or_less_than_the_total():
    assert of_one_row([[0.8, 0.2], [0.4, 0.6]]) @ [-1, 1, 1] == pytest.approx(0.1)
    rotations = [np.roll([0.5, 0.5, 0, 0], shift) for shift in range(4)]
    assert of_one_row(rotations) @ [-1, 1, 1] == pytest.approx(0.25)
    gaps = [of_one_row(members, weights) @ [-1, 1, 1] for members, weights, _, _ in cases()]
    assert min(gaps) < -1e-3
