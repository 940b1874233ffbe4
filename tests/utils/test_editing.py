"""Replacing cells. A cell that is given another row's value must equal that row's cell."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal
from scipy import sparse

from sklearn_wuq._utils.containers import get_column
from sklearn_wuq._utils.editing import with_cells

MASK, DONORS, RESULT = np.array([True, False, False, True]), [2, 1], [2, 1, 2, 1]
DAYS = [datetime.datetime(2020, month, 1) for month in (1, 2, 3, 4)]
PANDAS = pd.DataFrame(
    {
        "single": np.float32([0.1, 0.2, np.nan, 0.4]),
        "small": np.int8([1, 2, 3, 4]),
        "nullable": pd.array([1, None, 3, 4], dtype="Int32"),
        "key": pd.array([1, None, 2**60 + 1, 4], dtype="Int64"),
        "flag": [True, True, False, False],
        "objects": pd.Series(["a", None, 3, "d"], dtype=object),
        "words": pd.array(["a", None, "c", "d"], dtype="string"),
        "kind": pd.Categorical(["u", None, "w", "u"], categories=list("wvu"), ordered=True),
        "code": pd.Categorical([10, None, 30, 10]),
        "time": pd.to_datetime(DAYS),
        "zoned": pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"),
        "month": pd.to_datetime(DAYS).to_period("M"),
        "date": [day.date() for day in DAYS],
        "wait": pd.to_timedelta([1, 2, 3, 4], unit="h"),
    }
).set_axis([7, 7, 3, 1])
POLARS = pl.DataFrame(
    {
        "single": pl.Series([0.1, 0.2, 0.3, None], dtype=pl.Float32),
        "nullable": pl.Series([1, None, 3, 4], dtype=pl.Int16),
        "flag": [True, None, False, False],
        "words": ["a", None, "c", "d"],
        "kind": pl.Series(["u", None, "w", "u"], dtype=pl.Categorical),
        "enum": pl.Series(["u", "v", "w", "u"], dtype=pl.Enum(list("wvu"))),
        "zoned": pl.Series(DAYS).dt.replace_time_zone("Asia/Tokyo"),
        "date": [day.date() for day in DAYS],
    }
)


def from_donors(X):
    return with_cells(X, {j: (MASK, get_column(X, j)[DONORS]) for j in range(X.shape[1])})


def test_a_pandas_frame_keeps_its_dtypes_and_index():
    before = PANDAS.copy()
    pd.testing.assert_frame_equal(from_donors(PANDAS), PANDAS.iloc[RESULT].set_axis(PANDAS.index))
    pd.testing.assert_frame_equal(PANDAS, before)


def test_a_polars_frame_keeps_its_dtypes():
    assert_frame_equal(from_donors(POLARS), POLARS[RESULT])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_numbers_keep_their_container_and_dtype(container, dtype):
    cells = np.array([[1, 0], [0, 2], [3, 0], [4, 4]], dtype=dtype)
    result = from_donors(X := container(cells))
    assert (type(result), result.dtype) == (type(X), dtype)
    assert_array_equal(sparse.coo_array(result).toarray(), cells[RESULT])
    assert_array_equal(sparse.coo_array(X).toarray(), cells)


@pytest.mark.parametrize(
    "container",
    [np.array, list, sparse.csr_array, pd.DataFrame, lambda X: pl.DataFrame(np.array(X))],
)
def test_whole_numbers_are_widened_for_fractions(container):
    result = with_cells(container([[1, 5], [2, 6], [3, 7], [4, 8]]), {0: (MASK, np.r_[0.5, 9])})
    assert [get_column(result, j).tolist() for j in (0, 1)] == [[0.5, 2, 3, 9], [5, 6, 7, 8]]


@pytest.mark.parametrize(
    "X",
    [
        np.array([["a"], ["b"], ["c"], ["d"]]),
        pd.DataFrame({"c": pd.Categorical(list("abcd"))}),
        pl.DataFrame({"c": pl.Series(list("abcd"), dtype=pl.Enum(list("abcd")))}),
    ],
)
def test_a_column_gains_levels(X):
    result = with_cells(X, {0: (MASK, np.array(["longer", "b"], dtype=object))})
    assert get_column(result, 0).tolist() == ["longer", "b", "c", "b"]
    assert not isinstance(X, pd.DataFrame) or list(result.c.cat.categories) == [*"abcd", "longer"]
