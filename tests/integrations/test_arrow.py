"""Arrow tables give the answers of any other container. Needs the integrations extra."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq._utils.containers import get_column
from sklearn_wuq._utils.editing import with_cells
from sklearn_wuq._utils.hashing import hash_rows

RNG = np.random.RandomState(0)
X, y = RNG.normal(size=(300, 3)), RNG.randint(2, size=300)
X[:, 0] += 2 * y


@pytest.mark.parametrize("levels", [["low", "high", None], [10, 20, None]])
@pytest.mark.parametrize("n_rows", [30, 300])
def test_nulls_of_a_dictionary_column_are_missing(levels, n_rows):
    cells = pa.array(levels * (n_rows // 3))
    plain = pa.table({"x": X[:n_rows, 0], "level": cells})
    coded = plain.set_column(1, "level", cells.dictionary_encode())
    for table in (coded, coded.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_array_equal(pd.isna(get_column(table, "level")), np.arange(n_rows) % 3 == 2)
        assert_array_equal(hash_rows(table, 0), hash_rows(plain, 0))


def test_columns_are_read_by_name():
    table = pa.table(dict(zip("abc", X.T, strict=True)))
    booster = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    model = UncertaintyClassifier(booster, random_state=0).fit(table, y)
    assert_allclose(model.predict_proba(table.select(list("cab"))), model.predict_proba(table))


@pytest.mark.parametrize("index", [pa.int8(), pa.int32()])
def test_replaced_cells_keep_their_types(index):
    table = pa.table(
        {
            "count": pa.array([1, None, 3], pa.int16()),
            "word": ["a", "b", None],
            "level": pa.array(["u", None, "w"], pa.dictionary(index, pa.string())),
            "code": pa.array([5, 6, 7]).dictionary_encode(),
            "time": pa.array([1, 2, 3], pa.timestamp("s", "Asia/Tokyo")),
        }
    )
    mask = np.array([True, False, True])
    result = with_cells(table, {j: (mask, get_column(table, j)[[1, 0]]) for j in range(5)})
    assert result.to_pydict() == table.take([1, 1, 0]).to_pydict()
    assert result.schema == table.schema
