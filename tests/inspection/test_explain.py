import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from sklearn_wuq import Dirichlet, UncertaintyClassifier, predict_uncertainty
from sklearn_wuq.inspection import explain_uncertainty
from tests.helpers import classes_data, forest, mixed_frame, preprocess
from tests.inspection.texts import reviews, text_model


class Formula:
    """A model whose total uncertainty is a given function of the row."""

    def __init__(self, function):
        self.function, self.sizes = function, []

    def predict_distribution(self, X):
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        self.sizes.append(X.size)
        return Dirichlet(np.c_[self.function(X), 1 - self.function(X)])


def test_few_columns_match_the_definition():
    X, y = classes_data()
    X = X[:, :4].round()  # Rounding makes some cells agree with the reference.
    model = UncertaintyClassifier(forest(10), random_state=0).fit(X, y)
    row, reference, expected = X[0], X[1:13], np.zeros(4)
    for order in permutations(range(4)):
        steps = [np.where(np.isin(range(4), order[:k]), row, reference) for k in range(5)]
        worth = model.predict_uncertainty(np.vstack(steps)).epistemic.reshape(5, -1).mean(axis=1)
        expected[list(order)] += np.diff(worth) / 24
    result = explain_uncertainty(model, X[:1], reference)
    assert result.values[0] == pytest.approx(expected, abs=1e-9)
    assert result.baseline == pytest.approx(worth[0])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.coo_array])
def test_sampling_is_exact_for_effects_of_one_and_two_columns(container):
    rng = np.random.default_rng(0)
    X = rng.random((32, 15)) * (rng.random((32, 15)) < 0.8)
    model = Formula(lambda X: 0.1 + 0.1 * X[:, 3] + 0.2 * X[:, 5] * X[:, 9])
    rows, reference, expected = X[:2, None], X[2:], np.zeros((2, 15))
    gap, middle = rows - reference, (rows + reference) / 2
    expected[:, 3] = 0.1 * gap[..., 3].mean(axis=1)
    expected[:, [5, 9]] = 0.2 * (gap[..., [5, 9]] * middle[..., [9, 5]]).mean(axis=1)
    result = explain_uncertainty(model, container(X[:2]), container(reference), kind="total")
    assert result.values == pytest.approx(expected, abs=1e-9)


# Where other columns stand in for a broken one, it adds little uncertainty. Novelty still shows it.
@pytest.mark.parametrize(
    ("n_redundant", "kind", "share"), [(0, "epistemic", 0.9), (2, "novelty", 0.8)]
)
def test_a_corrupted_column_comes_first_and_rows_do_not_affect_each_other(n_redundant, kind, share):
    X, y = make_classification(600, 20, n_informative=4, n_redundant=n_redundant, random_state=0)
    model = UncertaintyClassifier(forest(), random_state=0).fit(X[:500], y[:500])
    column, rows = model.estimator_.feature_importances_.argmax(), X[500:510].copy()
    rows[:, column] += 50
    result = explain_uncertainty(model, rows, X[510:], kind=kind)
    assert (result.values.argmax(axis=1) == column).mean() >= share
    alone = explain_uncertainty(model, rows[3:4], X[510:], kind=kind)
    assert np.allclose(alone.values, result.values[3])


@pytest.mark.parametrize("kind", ["total", "aleatoric", "epistemic"])
def test_values_add_up_on_the_columns_before_preprocessing(kind):
    X, y = mixed_frame()
    model = make_pipeline(preprocess(), UncertaintyClassifier(forest(10), random_state=0)).fit(X, y)
    result = explain_uncertainty(FrozenEstimator(model), X[:4], X, kind=kind)
    expected = getattr(predict_uncertainty(model, X[:4]), kind)
    assert result.baseline + result.values.sum(axis=1) == pytest.approx(expected)
    frame = pickle.loads(pickle.dumps(result)).to_frame(X.index[:4])
    assert list(frame) == ["size", "colour", "count"]
    assert f"{expected[0]:.3f}" in str(result)


def test_containers_agree():
    X, y = mixed_frame()
    model = UncertaintyClassifier(random_state=0).fit(X, y)
    X.iloc[0, 1] = "mauve"
    expected = explain_uncertainty(model, X[:3], X[3:])
    assert expected.values[0].argmax() == 1
    polars = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    apart = [part.astype({"colour": "category"}) for part in (X[:3], X[3:])]
    for rows, reference in [(polars[:3], polars[3:]), apart, (X[:3], polars[3:, ::-1])]:
        assert np.allclose(explain_uncertainty(model, rows, reference).values, expected.values)


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_words_take_the_place_of_columns(container):
    texts, y = reviews(300)
    model = text_model().fit(texts, y)
    rows = container(["The film, the plot: zxqv!", "", texts[0] + " " + texts[1]])
    result = explain_uncertainty(model, rows, container(texts))
    assert result.columns[:5] == ["The", "film", "the", "plot", "zxqv"]
    assert result.columns[result.values[0].argmax()] == "zxqv"
    assert not result.values[2, 4]
    expected = model.predict_uncertainty(rows).epistemic
    assert result.baseline + result.values.sum(axis=1) == pytest.approx(expected)


def test_wide_rows_go_to_the_model_in_few_bounded_batches():
    X = np.random.default_rng(0).random((200, 500))
    model = Formula(lambda X: 0.1 + 0.3 * X[:, 7])
    assert abs(explain_uncertainty(model, X[:1], X, kind="total").values).argmax() == 7
    assert len(model.sizes) < 20
    assert max(model.sizes) <= 2**21


def test_a_row_that_equals_its_reference_gets_zeros():
    model, X = Formula(lambda X: 0.2 + 0 * X[:, 0]), np.ones((1, 9))
    assert not explain_uncertainty(model, X, X).values.any()


def test_bad_input_is_named():
    X, y = classes_data()
    plain = forest(5).fit(X, y)
    with pytest.raises(TypeError, match=r"UncertaintyClassifier\(FrozenEstimator"):
        explain_uncertainty(plain, X[:1], X)
    model = UncertaintyClassifier(FrozenEstimator(plain)).fit(X, y)
    for rows, reference, message in [
        (X[0], X, "two-dimensional"),
        (X[:1], X[:0], "reference has no rows"),
        (X[:1], np.c_[X, y], "without labels"),
        (X[:1], ["a text"], "both be tables"),
    ]:
        with pytest.raises(ValueError, match=message):
            explain_uncertainty(model, rows, reference)
    with pytest.raises(ValueError, match="kind must be"):
        explain_uncertainty(model, X[:1], X, kind="all")


def test_a_pandas_index_is_kept():
    X = pd.DataFrame({"a": [0.2, 0.4, 0.5]}, index=[70, 30, 50])
    result = explain_uncertainty(Formula(lambda rows: rows[:, 0]), X.iloc[1:], X)
    assert list(result.to_frame().index) == [30, 50]
    assert str(result).splitlines()[1].startswith("30")
