import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

from sklearn_wuq import Dirichlet, Empirical, quantify
from tests.helpers import reference


def aleatoric_by_quadrature(alpha):
    top = alpha.max()
    edges = np.unique(np.maximum(top + np.sqrt(top + 1) * np.array([-9, -3, 0, 3, 9, 45]), 0))

    def survival(t):
        return 1 - special.gammainc(alpha, t).prod()

    pieces = [
        integrate.quad(survival, *edges[i : i + 2], epsabs=1e-13, epsrel=1e-12, limit=200)[0]
        for i in range(len(edges) - 1)
    ]
    return 1 - (edges[0] + sum(pieces)) / alpha.sum()


def epistemic_by_duality(alpha):
    """Maximise over the level the summed mean of each marginal's upper tail, less that tail."""
    rest = alpha.sum() - alpha

    def quantiles(level):
        return special.betaincinv(alpha, rest, level)

    def dual(level):
        q = quantiles(level)
        above = alpha / alpha.sum() * special.betaincc(alpha + 1, rest, q)
        above -= q * special.betaincc(alpha, rest, q)
        return above.sum() + (1 - level) * (q.sum() - 1)

    return dual(optimize.brentq(lambda u: quantiles(u).sum() - 1, 1e-6, 1 - 1e-6, xtol=1e-15))


@pytest.mark.parametrize("case", reference("dirichlet"), ids=lambda case: str(case["alpha"][:3]))
def test_reference_values(case):
    expected = [case[kind] for kind in ("total", "aleatoric", "epistemic")]
    assert_allclose(np.ravel(quantify(Dirichlet([case["alpha"]]))), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("n_classes", [2, 3, 7, 30, 100, 1000])
@pytest.mark.parametrize(("low", "high"), [(-3, 6), (-3, -2), (-1, 1), (1.0, 1.1), (5.999, 6)])
def test_random_alphas_against_quadrature(n_classes, low, high):
    alphas = 10 ** np.random.default_rng(n_classes).uniform(low, high, (3, n_classes))
    _, aleatoric, epistemic = quantify(Dirichlet(alphas))
    assert_allclose(aleatoric, list(map(aleatoric_by_quadrature, alphas)), rtol=0, atol=1e-9)
    assert_allclose(epistemic, list(map(epistemic_by_duality, alphas)), rtol=0, atol=1e-9)


@pytest.mark.parametrize("measure", ["wasserstein", "entropy", "variance", "zero_one"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_extreme_alphas_stay_finite_and_in_range(measure, n_classes):
    rng = np.random.default_rng(0)
    alpha = 10 ** (rng.uniform(-290, 290, (60, 1)) + rng.uniform(-18, 18, (60, n_classes)))
    alpha[:3] = np.array([[5e-324], [1.7e308], [1e-30]])
    total, aleatoric, epistemic = parts = np.array(quantify(Dirichlet(alpha), measure))
    assert ((parts >= 0) & (parts <= total) & (total <= 2)).all()
    assert aleatoric[0] < 1e-4
    assert epistemic[1] < 1e-4


def test_a_row_does_not_depend_on_the_others():
    belief = Dirichlet(10 ** np.random.default_rng(0).uniform(-3, 6, (30, 4)).astype(np.float32))
    assert_array_equal(quantify(belief), np.hstack([quantify(row) for row in belief]))


def test_median_intervals_and_class_parts_against_scipy():
    alpha = np.array([0.3, 2, 7.5])
    belief, marginals = Dirichlet([alpha]), [stats.beta(a, alpha.sum() - a) for a in alpha]
    q = belief.median()[0]
    assert q.sum() == pytest.approx(1, abs=1e-10)
    assert np.ptp([m.cdf(x) for m, x in zip(marginals, q, strict=True)]) < 1e-10
    parts = [
        (integrate.quad(m.cdf, 0, x)[0] + integrate.quad(m.sf, x, 1)[0]) / 2
        for m, x in zip(marginals, q, strict=True)
    ]
    assert_allclose(belief.epistemic_by_class()[0], parts, atol=1e-8)
    assert_allclose(np.vstack(belief.interval(0.9)).T, [m.interval(0.9) for m in marginals])


@pytest.mark.parametrize("alpha", [[1e-3, 1e-3, 2e-3], [2, 3, 5]])
def test_samples_have_the_same_uncertainty(alpha):
    belief = Dirichlet([alpha])
    draws = Empirical(belief.sample(40_000, random_state=0))
    assert_allclose(quantify(draws), quantify(belief), atol=0.01)


@pytest.mark.parametrize("alpha", [[[0, 1]], [[-1, 1]], [[np.nan, 1]], [[np.inf, 1]], [1, 2]])
def test_bad_alpha_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha must"):
        Dirichlet(alpha)
