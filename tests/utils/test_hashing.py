"""A row's hash depends on its values, and not on its container or dtype."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from sklearn_wuq._utils.hashing import hash_rows

RNG = np.random.default_rng(0)
FLOATS = RNG.normal(size=(1500, 4)) * (RNG.random((1500, 4)) < 0.7)
FLOATS[3, 1] = np.nan
COUNTS = RNG.poisson(3, (1500, 4))
MIXED = {
    "size": [1.5, None, -0.0] * 50,
    "code": ["3", "4+", None] * 50,
    "id": [2**60 + 1, None, 7] * 50,
    "flag": [True, False, None] * 50,
}
FORMS = [
    np.ndarray.tolist,
    list,
    np.asfortranarray,
    np.float32,
    lambda X: X.astype(object),
    lambda X: X.reshape(len(X), 2, 2),
    sparse.csr_matrix,
    sparse.coo_array,
    pd.DataFrame,
    lambda X: pd.DataFrame(X).convert_dtypes(),
    lambda X: pd.DataFrame(X).astype("category"),
    lambda X: pl.DataFrame(X, orient="row"),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("X", [FLOATS, COUNTS], ids=["floats", "counts"])
def test_container_dtype_and_batch_do_not_matter(X, form):
    expected = hash_rows(X * 1.0, 5)
    for n_rows in (1, 50, 500, 1500):
        assert_array_equal(hash_rows(form(X[:n_rows]), 5), expected[:n_rows])


def test_mixed_frames_agree_and_names_fix_the_order():
    rows = [list(row) for row in zip(*MIXED.values(), strict=True)]
    expected = hash_rows(rows, 1)
    assert len(set(expected)) == 3
    assert hash_rows([[1.5, 3.0, str(2**60 + 1), 1]], 1) == expected[0]
    for frame in (
        pl.DataFrame(MIXED),
        pd.DataFrame({name: pd.array(cells) for name, cells in MIXED.items()}),
    ):
        turned = frame[list(MIXED)[::-1]]
        assert_array_equal(hash_rows(turned, 1, names=list(MIXED)), expected)
        assert_array_equal(hash_rows(turned[:2], 1, names=list(MIXED)), expected[:2])


def test_texts_and_dicts():
    texts = ["a b", "b a", "", "a b", "\ud800"]
    hashes = hash_rows(texts, 0)
    assert (len(set(hashes)), hashes[0]) == (4, hashes[3])
    assert_array_equal(hash_rows(pd.Series(texts, dtype=object), 0), hashes)
    assert_array_equal(hash_rows(np.array(texts), 0), hashes)
    one, same, other = hash_rows([{"a": 1, "b": "x"}, {"b": "x", "a": 1.0}, {"a": "x", "b": 1}], 0)
    assert one == same != other


@pytest.mark.parametrize(
    "X",
    [
        (1_700_000_000_000 + np.arange(4096)).astype("M8[ms]"),
        1e9 + np.arange(4096),
        2**62 + np.arange(4096),
        np.arange(4096)[:, None] >> np.arange(12) & 1,
        [f"text {i}" for i in range(4096)],
    ],
)
def test_different_rows_get_different_and_even_hashes(X):
    first, second = hash_rows(X, 0) / 2.0**64, hash_rows(X, 1) / 2.0**64
    assert len(set(first)) == 4096
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_hashes_never_change():
    """Stored models hold hashes, so these are the values of the release that introduced them."""
    rows = [[0.1, 0, None, 2**60 + 1], ["é", np.datetime64("2024-03-01"), 1e9, {"a": [1]}]]
    assert hash_rows(rows, 7).tolist() == [4883379318200462808, 15610168838424788832]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_large_integers_hash_alike_in_an_array_and_as_text(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    drawn = np.random.default_rng(0).integers(least, most, 200, dtype=dtype)
    cells = np.r_[drawn, np.array([least, least + 1, 2**53, 2**53 + 1, most - 1, most], dtype)]
    hashes = hash_rows(cells, 0)
    np.testing.assert_array_equal(hashes, hash_rows([str(cell) for cell in cells.tolist()], 0))
    assert len(set(hashes.tolist())) == len(cells)
