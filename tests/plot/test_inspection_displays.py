import numpy as np
import pytest

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import Explanation
from sklearn_wuq.plot import DriftDisplay, ExplanationDisplay, ReliabilityDisplay
from tests.helpers import mixed_frame

PRICE = r"$\frac$"  # Matplotlib would fail to draw this as a formula.


@pytest.fixture(scope="module")
def fitted():
    X, y = mixed_frame(400)
    X = X.rename(columns={"size": PRICE})
    return UncertaintyClassifier(random_state=0).fit(X[:200], y[:200]), X[200:], X[:200]


def widths(display):
    display.figure_.canvas.draw()
    return [bar.get_width() for bar in display.ax_.patches]


def test_bars_are_sorted_by_size_and_the_last_sums_the_rest():
    values = np.array([[0.01, -0.2, 0.3, 0.02], [0.01, -0.2, 0.5, 0.04]])
    display = ExplanationDisplay(Explanation(values, 0.1, list("abcd"), "total"), max_columns=3)
    assert widths(display.plot()) == pytest.approx([0.4, -0.2, 0.04])
    assert [tick.get_text() for tick in display.ax_.get_yticklabels()] == ["c", "b", "2 others"]


def test_the_bars_of_a_row_add_up(fitted):
    model, X, reference = fitted
    display = ExplanationDisplay.from_estimator(model, X[:1], reference, kind="total")
    total = model.predict_uncertainty(X[:1]).total
    assert display.explanation.baseline + sum(widths(display)) == pytest.approx(total[0])


@pytest.mark.parametrize(("factor", "n_bars"), [(1, 0), (10, 1)])
def test_drift_shows_the_interval_and_the_harm(fitted, factor, n_bars):
    model, X, reference = fitted
    display = DriftDisplay.from_estimator(model, X.assign(**{PRICE: X[PRICE] * factor}), reference)
    assert len(widths(display)) == n_bars
    assert widths(display) == pytest.approx(100 * display.report.harm)
    assert display.ax_.lines[0].get_xdata() / 100 == pytest.approx(display.report.error_interval)


def test_reliability_shows_the_error_rate_of_each_level(fitted):
    stated = [0.12, 0.18, 0.41, 0.43, 0.45, 0.47]
    display = ReliabilityDisplay.from_predictions([0, 0, 1, 1, 1, 0], [0] * 6, stated, name=PRICE)
    np.testing.assert_allclose(display.line_.get_xydata(), [[0.15, 0], [0.44, 0.75]])

    (model, X, _), y = fitted, mixed_frame(400)[1][200:]
    first = ReliabilityDisplay.from_estimator(model, X, y, ax=display.ax_)
    total = model.predict_uncertainty(X).total
    second = ReliabilityDisplay.from_predictions(y, model.predict(X), total)
    np.testing.assert_allclose(first.line_.get_xydata(), second.line_.get_xydata())
    first.figure_.canvas.draw()
    assert len(first.ax_.get_legend().get_texts()) == 3


def test_the_title_of_an_explanation_names_the_quantity():
    explanation = Explanation(np.array([[0.11]]), 0.1, ["size"], "epistemic", None)
    title = ExplanationDisplay(explanation).plot().ax_.get_title()
    assert title == "Epistemic uncertainty\nthis row: 0.21; ordinary rows: 0.10"
