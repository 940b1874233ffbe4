"""Reading, stacking and mixing tables gives the same cells in every container."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal
from scipy import sparse

from sklearn_wuq._utils.containers import (
    column_names,
    count_columns,
    get_column,
    is_table,
    is_texts,
)
from sklearn_wuq._utils.editing import gather_cells, stack_rows, with_numbers
from sklearn_wuq._utils.values import is_missing, to_numbers

ARRAY = np.array([[0.0, 1, 2], [3, 0, 5], [6, 7, 0]])
NAMES = ["a", "b", "c"]
TABLES = [
    ARRAY,
    ARRAY.astype(object),
    ARRAY.astype(int),
    ARRAY.tolist(),
    sparse.csr_matrix(ARRAY),
    sparse.csr_array(ARRAY),
    pd.DataFrame(ARRAY, [7, 7, 2], NAMES),
    pd.DataFrame(ARRAY),
    pd.DataFrame(ARRAY, columns=["a", "a", "b"]),
    pl.DataFrame(ARRAY, NAMES, orient="row"),
]
DAYS = [datetime.datetime(2024, 3, day) for day in (1, 2, 3)]
PANDAS = pd.DataFrame(
    {
        "count": pd.array([1, None, 3], "Int64"),
        "kind": pd.Categorical([10, 20, 10]),
        "word": pd.Series(["x", None, "z"], dtype=object),
        "when": pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"),
        "month": pd.period_range("2024-01", periods=3, freq="M"),
        "small": np.float32([1, 2, 3]),
        "flag": [True, False, True],
    }
).set_axis([5, 5, 1])
POLARS = pl.DataFrame(
    {
        "count": [1, 2, 3],
        "kind": pl.Series(["u", "v", "u"], dtype=pl.Categorical),
        "word": ["x", None, "z"],
        "when": pl.Series(DAYS).dt.replace_time_zone("Asia/Tokyo"),
        "day": [day.date() for day in DAYS],
        "hour": [datetime.time(hour) for hour in (1, 2, 3)],
    }
)


def dense(table):
    return table.toarray() if sparse.issparse(table) else np.asarray(table, dtype=float)


@pytest.mark.parametrize("X", TABLES)
def test_every_container_comes_back_as_it_went_in(X):
    assert (is_table(X), is_texts(X), count_columns(X)) == (True, False, 3)
    assert_array_equal(get_column(X, 1), [1, 0, 7])
    for result, expected in [
        (gather_cells(X, np.array([[2, 0, 1], [0, 0, 0]])), [[6, 1, 5], [0, 1, 2]]),
        (stack_rows([X, X]), np.r_[ARRAY, ARRAY]),
        (with_numbers(X, {1: np.array([0.5, 0, 9])}), [[0, 0.5, 2], [3, 0, 5], [6, 9, 0]]),
    ]:
        assert (type(result), column_names(result)) == (type(X), column_names(X))
        assert_array_equal(dense(result), expected)
    assert_array_equal(dense(X), [[0, 1, 2], [3, 0, 5], [6, 7, 0]])


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_texts_are_not_a_table(container):
    texts = container(["a b", "c"])
    assert (is_texts(texts), is_table(texts), column_names(texts)) == (True, False, None)
    stacked = stack_rows([texts, container(["longer"])])
    assert (type(stacked), list(stacked)) == (type(texts), ["a b", "c", "longer"])


@pytest.mark.parametrize("X", [[{"a": 1}], np.ones((2, 3, 3)), [np.eye(2)], [1.0], [[1], [1, 2]]])
def test_other_inputs_are_neither(X):
    assert not is_table(X)
    assert not is_texts(X)


def test_a_wrong_key_lists_the_right_ones():
    assert list(get_column(POLARS, "word")) == ["x", None, "z"]
    with pytest.raises(ValueError, match=r"no column 'age'.*'count'"):
        get_column(PANDAS, "age")
    with pytest.raises(ValueError, match="position below 3"):
        get_column(ARRAY, 3)


def test_gathering_keeps_dtypes():
    rows = np.array([2, 0, 1, 1])
    gathered = gather_cells(PANDAS, np.tile(rows[:, None], 7))
    pd.testing.assert_frame_equal(gathered, PANDAS.iloc[rows].reset_index(drop=True))
    assert_frame_equal(gather_cells(POLARS, np.tile(rows[:, None], 6)), POLARS[rows])


def test_stacking_matches_names_and_widens_dtypes():
    other = PANDAS.assign(kind=pd.Categorical([30, 10, None]), count=0.5).iloc[:, ::-1]
    stacked = stack_rows([PANDAS, other])
    assert list(stacked["kind"].cat.codes) == [0, 1, 0, 2, 0, -1]
    assert list(stacked["count"][2:]) == [3, 0.5, 0.5, 0.5]
    assert list(stacked.dtypes[2:]) == list(PANDAS.dtypes[2:])

    kinds = pl.Series(["w", "u", None], dtype=pl.Categorical)
    other = POLARS.with_columns(kind=kinds, count=0.5, word=None).select(POLARS.columns[::-1])
    stacked = stack_rows([POLARS, other])
    assert stacked["kind"].to_list() == ["u", "v", "u", "w", "u", None]
    assert stacked["count"].to_list() == [1, 2, 3, 0.5, 0.5, 0.5]
    assert stacked.dtypes[1:] == POLARS.dtypes[1:]
    with pytest.raises(ValueError, match=r"lacks \['word'\]"):
        stack_rows([POLARS, POLARS.drop("word")])


@pytest.mark.parametrize("first", [0, 3, 4, 6, 9])
@pytest.mark.parametrize("second", [0, 3, 4, 6, 9])
def test_the_first_container_decides(first, second):
    stacked = stack_rows([TABLES[first], TABLES[second]])
    assert type(stacked) is type(TABLES[first])
    assert_array_equal(dense(stacked), np.r_[ARRAY, ARRAY])


@pytest.mark.parametrize(("X", "positions"), [(PANDAS, [3, 4, 5, 6]), (POLARS, [0, 3, 4, 5])])
def test_new_numbers_keep_the_dtype_that_can_hold_them(X, positions):
    backwards = {position: to_numbers(get_column(X, position))[::-1] for position in positions}
    result = with_numbers(X, backwards)
    assert list(result.dtypes) == list(X.dtypes)
    for position in positions:
        assert_array_equal(get_column(result, position), get_column(X, position)[::-1])


def test_missing_values():
    assert all(map(is_missing, [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s")]))
    assert not any(map(is_missing, [0, "", False, True, np.True_, "nan", (1, 2), np.ones(2)]))
