from itertools import permutations

import numpy as np
import pytest

from sklearn_wuq.metrics import calibration_error


def test_it_is_the_mean_product_of_the_residuals_of_distinct_rows():
    rng = np.random.default_rng(0)
    stated, wrong, weights = np.repeat([0.03, 0.45], 15), rng.random(30) < 0.7, rng.random(30)
    residuals, expected = wrong - stated, 0
    for level in (range(15), range(15, 30)):
        pairs = np.array(list(permutations(level, 2)))
        gap = np.average(residuals[pairs].prod(axis=1), weights=weights[pairs].prod(axis=1))
        expected += gap * weights[level].sum() / weights.sum()
    for scale in (1, 1e-200):
        found = calibration_error(wrong, 0 * wrong, stated, sample_weight=scale * weights)
        assert found == pytest.approx(np.sqrt(expected))


def test_gaps_of_opposite_sign_do_not_cancel_and_chance_is_no_gap():
    rng = np.random.default_rng(0)
    stated = rng.choice([0.15, 0.35], 20_000)
    for real, expected in [(stated, 0), (0.25, 0.1)]:
        wrong = rng.random(20_000) < real
        assert calibration_error(wrong, 0 * wrong, stated) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("stated", [[0.1, 1.4], [0.1, np.nan], [-0.2, 0.1], [0.1], np.eye(2)])
def test_what_is_no_chance_is_refused(stated):
    with pytest.raises(ValueError, match="chance of an error"):
        calibration_error([0, 1], [0, 0], stated)
