"""Inferring the kinds of columns, and reading cells by them."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_wuq._utils.schema import MISSING, UNSEEN, fit_schema

MILLISECONDS = 1_709_287_200_000 + np.array([0, 1, 60_123])
STAMPS = MILLISECONDS.astype("M8[ms]")
SPANS = np.array([1, 1500, 80_000_007]).astype("m8[ms]")
TIMES_OF_DAY = [(datetime.datetime(2000, 1, 1) + span).time() for span in SPANS.tolist()]
DAYS = np.array([-400, 0, 19_783]).astype("M8[D]")


def in_pandas(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def in_polars(values, dtype=None):
    return pl.DataFrame({"c": pl.Series(values, dtype=dtype)})


def spellings(times):
    kind = times.dtype.kind
    yield from (times.astype(f"{kind}8[{unit}]")[:, None] for unit in ("ms", "us", "ns"))
    yield from (in_pandas(times), in_pandas(times.tolist(), object), in_polars(times))
    yield from (in_pandas(times).astype(object), in_polars(times.tolist()))
    yield from ([[time] for time in times], [[time] for time in times.tolist()])


ZONED = pd.Series(STAMPS).dt.tz_localize("UTC").dt.tz_convert("America/Lima")
SAME_NUMBERS = [
    (
        MILLISECONDS / 1000,
        [
            *spellings(STAMPS),
            in_pandas(ZONED),
            in_pandas(ZONED, object),
            in_pandas(ZONED.map(pd.Timestamp.isoformat)),
            in_pandas(STAMPS.astype(str)),
            in_pandas(pd.Series(STAMPS).dt.to_period("ms")),
            in_polars(pl.Series(STAMPS).dt.replace_time_zone("UTC").dt.convert_time_zone("Japan")),
        ],
    ),
    (
        [0.001, 1.5, 80_000.007],
        [*spellings(SPANS), in_pandas(TIMES_OF_DAY), in_polars(TIMES_OF_DAY)],
    ),
    (
        DAYS.astype(int) * 86_400,
        [*spellings(DAYS), in_pandas(pd.Series(DAYS).dt.to_period("D"), object)],
    ),
    (
        [1.25, np.nan, 3],
        [
            in_pandas([1.25, None, 3], "Float64"),
            in_pandas([Decimal("1.25"), pd.NA, 3]),
            in_polars([Decimal("1.25"), None, Decimal("3.00")]),
            in_pandas(["1.25", "", "3"]),
            [[1.25], [None], [3]],
        ],
    ),
    ([1, np.nan, 0], [in_pandas([True, None, False], "boolean"), in_polars([True, None, False])]),
]


@pytest.mark.parametrize(("expected", "tables"), SAME_NUMBERS)
def test_numbers_do_not_depend_on_how_they_are_stored(expected, tables):
    first = fit_schema(tables[0]).read(tables[0]).numbers
    assert_allclose(first[:, 0], expected, rtol=3e-16)
    for table in tables:
        for schema in (fit_schema(table), fit_schema(tables[0])):
            assert_array_equal(schema.read(table, strict=True).numbers, first)


def test_missing_times_are_nan():
    for table in spellings(np.array([5, "NaT"], "M8[ms]")):
        assert_array_equal(fit_schema(table).read(table).numbers, [[0.005], [np.nan]])


def test_a_float_array_is_not_copied():
    X = np.random.default_rng(0).normal(size=(5, 3))
    assert fit_schema(X).read(X).numbers is X
    assert_array_equal(fit_schema(X).select([2]).read(sparse.coo_array(X)).numbers, X[:, [2]])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"{i / 7}" for i in range(30)] + ["?"], "numeric"),
        ([str(i % 90) for i in range(900)] + ["?"], "numeric"),
        ([str(i * 13) for i in range(100)], "numeric"),
        ([1, 2, 3, "4+"] * 9, "categorical"),
        (["0", "1"] * 9, "categorical"),
        ([f"{i % 200:05}" for i in range(2000)], "categorical"),
        (pd.Categorical([0.5, 1.5]), "categorical"),
        (["no checking account", "less than 200"] * 50, "categorical"),
        ([f"id{i}" for i in range(99)], "categorical"),
        ([[1], [2, 3]], "categorical"),
        ([None, None], "categorical"),
        ([f"parcel {i} came late" for i in range(50)] * 3, "text"),
    ],
)
def test_kinds(values, kind):
    assert list(getattr(fit_schema(in_pandas(values)), kind)) == [0]


@pytest.mark.parametrize("repeats", [1, 50])
def test_levels_match_in_any_spelling(repeats):
    fitted = ["4+", "3", "1", "02"]
    for table in (in_pandas(fitted), in_polars(fitted, pl.Enum(fitted)), np.array(fitted)[:, None]):
        schema = pickle.loads(pickle.dumps(fit_schema(table)))
        assert schema.levels == [["02", "1", "3", "4+"]]
    numbers, texts = [3, 2, None, 7] * repeats, ["3.0", "02", None, "7"] * repeats
    for batch in [
        *(in_pandas(numbers, dtype) for dtype in (float, object, "Int8", "category")),
        *(in_pandas(texts, dtype) for dtype in (object, "string", "category")),
        *(in_polars(numbers), in_polars(texts), in_polars(texts, pl.Categorical)),
    ]:
        assert list(schema.read(batch).codes[:, 0]) == [2, 0, MISSING, UNSEEN] * repeats


def test_nested_cells_are_one_column():
    frame = pl.DataFrame({"pair": np.tile(np.eye(2), (99, 1)), "record": [{"a": 1}] * 198})
    codes = fit_schema(frame).read(frame).codes
    assert_array_equal(codes, [[1, 0], [0, 0]] * 99)
    assert_array_equal(fit_schema(frame).read(frame[:2]).codes, codes[:2])


def test_only_the_commonest_levels_are_kept():
    table = in_pandas([f"a{i}" for i in range(10_500)] + ["z", "z"])
    [levels] = fit_schema(table).levels
    assert (len(levels), levels[-1]) == (10_000, "z")


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("n_rows", [20, 200])
def test_frames_are_read_by_name(library, n_rows):
    rows = range(n_rows)
    notes = [f"row number {row}" for row in rows]
    columns = {"a": rows, "kind": ["u", "v"] * (n_rows // 2), "note": notes, "b": [0.5] * n_rows}
    frame = library.DataFrame(columns)
    cells = fit_schema(frame).read(frame[["b", "note", "a", "kind"]])
    assert_array_equal(cells.numbers, [[row, 0.5] for row in rows])
    assert_array_equal(cells.codes[:, 0], np.arange(n_rows) % 2)
    assert cells.texts == [notes]
    numeric = frame[["a", "b"]]
    assert_array_equal(fit_schema(numeric).read(frame[["b", "a"]]).numbers, cells.numbers)
    assert_array_equal(fit_schema(frame).select([0, 3]).read(numeric).numbers, cells.numbers)
    with pytest.raises(ValueError, match=r"lacks the columns \['kind', 'note'\]"):
        fit_schema(frame).read(numeric)


def test_text_among_numbers_is_nan_or_a_named_error():
    schema, batch = fit_schema(in_pandas([1.0, 2.0])), in_pandas(["4", "?", "large"])
    assert_array_equal(schema.read(batch).numbers[:, 0], [4, np.nan, np.nan])
    assert_array_equal(schema.read(batch[:2], strict=True).numbers[:, 0], [4, np.nan])
    with pytest.raises(ValueError, match=r"column 'c' held numbers.*'large'"):
        schema.read(batch, strict=True)


def test_columns_can_be_declared_text():
    X = pd.DataFrame({"size": ["s", "m", "s"], "query": ["red shoes", None, "hat"]})
    schema = fit_schema(X, text=[1])
    assert schema.levels == [["m", "s"]]
    assert schema.read(X).texts == [["red shoes", "", "hat"]]
