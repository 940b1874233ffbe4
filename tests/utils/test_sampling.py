"""The one account of how labelled rows were sampled."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_wuq._utils.sampling import read_sampling


def test_weights_undo_the_sampling_and_can_make_groups_count_alike():
    assert_allclose(read_sampling(3, [1, 0.5, 0.1]).weights(), [1, 2, 10])
    visits = read_sampling(4, 1, ["b", "a", "b", "b"])
    assert_allclose(visits.weights(), 1)
    assert_allclose(visits.weights(per_group=True), [1 / 3, 1, 1 / 3, 1 / 3])


def test_groups_of_one_row_are_no_groups():
    alone = read_sampling(3, [1, 0.5, 0.1], [7, 5, 6])
    alone.check_whole_groups()
    assert alone.group is None


@pytest.mark.parametrize("chance", [0.5, [1, 1, 0.5]])
def test_groups_that_may_have_lost_rows_are_refused(chance):
    with pytest.raises(ValueError, match="label whole groups"):
        read_sampling(3, chance, [0, 0, 1]).check_whole_groups()


@pytest.mark.parametrize("dtype", ["float32", "Float64", object])
def test_chances_may_come_in_any_column(dtype):
    found = read_sampling(2, pd.Series([1, 0.7], [5, 3], "float64").astype(dtype), None, 0.7)
    assert_allclose(found.chance, [1, 0.7])
    assert not found.is_uniform


@pytest.mark.parametrize("minimum", [0, 0.6, np.nan, "0.1", [0.1, 0.1]])
def test_a_declared_minimum_must_fit_the_chances(minimum):
    with pytest.raises(ValueError, match=r"at most 0\.5, the smallest"):
        read_sampling(2, [1, 0.5], None, minimum)
