import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone

from sklearn_wuq import Dirichlet, Empirical, quantify
from sklearn_wuq.measures import Wasserstein
from tests.helpers import by_definition, of_one_row, random_members, reference

LABELS = ["high", "low", "mid"]
BELIEF = Empirical(np.random.default_rng(0).dirichlet([1, 1, 1], (4, 5)), classes=LABELS)


@pytest.mark.parametrize("case", reference("empirical"), ids=lambda case: case["name"])
def test_reference_values(case):
    found = of_one_row(case["members"], case["weights"], Wasserstein(cost=case["cost"]))
    assert_allclose(found, [case[k] for k in ("total", "aleatoric", "epistemic")], atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_closed_forms_match_the_definition(seed):
    rng = np.random.default_rng(seed)
    members, weights = random_members(rng)
    k = members.shape[1]
    positions, cost = rng.normal(size=k), rng.integers(0, 9, (k, k)) * (1 - np.eye(k))
    for measure, matrix in [
        (Wasserstein(), None),
        (Wasserstein(order=dict(enumerate(positions))), abs(positions[:, None] - positions)),
        (Wasserstein(cost=cost), cost),
    ]:
        expected = by_definition(members, weights, matrix)
        assert_allclose(of_one_row(members, weights, measure), expected, rtol=0, atol=1e-9)


def test_an_order_takes_weights_per_row():
    weights, measure = np.random.default_rng(0).random((4, 5)), Wasserstein(order=[2, 0, 1])
    rows = zip(BELIEF.probabilities, weights, strict=True)
    expected = [by_definition(*row, [[0, 1, 1], [1, 0, 2], [1, 2, 0]]) for row in rows]
    found = measure(Empirical(BELIEF.probabilities, weights=weights))
    assert_allclose(np.transpose(found), expected, atol=1e-9)


def test_an_ordered_dirichlet_against_quadrature():
    expected = np.zeros(2)
    for gap, below in [(1, stats.beta(3, 7)), (4, stats.beta(8, 2))]:
        for index, centre in enumerate([0.5, below.median()]):
            sides = integrate.quad(below.cdf, 0, centre)[0] + integrate.quad(below.sf, centre, 1)[0]
            expected[index] += gap * (sides if index else 0.5 - sides)
    measure = Wasserstein(order={"low": 0, "mid": 1, "high": 5})
    assert_allclose(np.ravel(measure(Dirichlet([[2, 3, 5]], classes=LABELS)))[1:], expected)


@pytest.mark.parametrize("alpha", [[2, 3], [2, 0.3, 5]])
def test_a_dirichlet_under_a_cost_is_close_and_repeatable(alpha):
    belief, measure = Dirichlet([alpha]), Wasserstein(cost=1 - np.eye(len(alpha)))
    assert_allclose(measure(belief), quantify(belief), atol=3e-3)
    assert_allclose(measure(belief).total, quantify(belief).total)
    assert measure(belief) == measure(belief)


def test_labels_are_matched_by_name():
    order = ["low", "mid", "high"]
    steps = [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
    expected = Wasserstein(cost=[[0, 2, 1], [2, 0, 1], [1, 1, 0]])(BELIEF)
    for measure in (
        Wasserstein(order=order),
        Wasserstein(order=["none", *order]),
        Wasserstein(cost=pd.DataFrame(steps, order, order).iloc[::-1]),
        Wasserstein(cost=pl.DataFrame(steps, schema=order, orient="row")),
    ):
        assert_allclose(measure(BELIEF), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "worst"),
    [({}, [1, 1, 1]), ({"order": [0, 1, 2]}, [1, 0, 1]), ({"cost": [[0, 1], [4, 0]]}, [4, 1])],
)
def test_normalized_values_reach_one(options, worst):
    measure = Wasserstein(normalize=True, **options)
    assert_allclose(of_one_row(np.eye(len(worst)), worst, measure), [1, 0, 1], atol=1e-9)
    assert_allclose(of_one_row([np.divide(worst, sum(worst))], None, measure), [1, 1, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": np.ones((3, 3))}, "zero diagonal"),
        ({"cost": np.eye(3) - 1}, "non-negative"),
        ({"cost": 1 - np.eye(4)}, "shape"),
        ({"cost": pd.DataFrame(1 - np.eye(3))}, "missing from the index"),
        ({"cost": np.triu(np.ones((3, 3)), 1), "normalize": True}, "Cannot normalize"),
        ({"order": ["low", "high"]}, "mid"),
        ({"order": [*LABELS, "low"]}, "repeated"),
        ({"order": set(LABELS)}, "lowest to highest"),
        ({"order": LABELS, "cost": 1 - np.eye(3)}, "either"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Wasserstein(**options)(BELIEF)


def test_a_large_programme_is_refused():
    distances = np.abs(np.arange(50)[:, None] - np.arange(50))
    with pytest.raises(ValueError, match="limit is 50,000"):
        Wasserstein(cost=distances)(Empirical(np.full((1, 100, 50), 0.02)))


def test_a_subclass_that_passes_its_options_on_keeps_them_in_a_copy():
    class Mine(Wasserstein):
        def __init__(self, **options):
            super().__init__(**options)

    assert clone(Mine(order=[1, 0])).order == [1, 0]
