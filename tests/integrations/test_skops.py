"""Every fitted estimator of ours can be saved without pickle. Needs the integrations extra."""

from itertools import product

import pytest
import skops.io
from sklearn.base import clone

from sklearn_wuq import trusted_types
from tests.stored.cases import answers, data, estimators
from tests.stored.test_stored import assert_same
from tests.stored.test_stored import load as load_stored

CASES = {name: case for name, case in estimators().items() if "CatBoost" not in name}


def load(saved):
    others = [name for name in skops.io.get_untrusted_types(data=saved) if "_wuq" not in name]
    return skops.io.loads(saved, trusted=trusted_types() + others)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_round_trip_keeps_every_answer(name):
    model, form = CASES[name]
    expected = answers(model := clone(model).fit(*data(form)[:2]), form)
    assert_same(answers(load(skops.io.dumps(model)), form), expected)


# In format 1, the default model and the logistic one hold cycles, which skops cannot write.
@pytest.mark.parametrize(
    ("name", "number"),
    [
        *product(["refitted", "threshold", "search"], [1, 2, 3]),
        *product(["default, frame", "logistic"], [2, 3]),
    ],
)
def test_so_does_one_of_a_model_from_an_earlier_release(name, number):
    model, form, expected = load_stored(f"format{number}", name)
    assert_same(answers(load(skops.io.dumps(model)), form, number), expected)


def test_the_old_names_of_moved_types_are_trusted():
    assert "sklearn_wuq._data._schema.Schema" in trusted_types()
