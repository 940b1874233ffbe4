"""The forecast, against the error that more rows really leave."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_wuq import BayesianLogisticRegression, RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.inspection import learning_forecast
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.plot import LearningForecastDisplay
from tests.helpers import forest, nearest_centres, two_gaussians

X, y, _ = two_gaussians(1500)
X_new = two_gaussians(1000, 1)[0]


def wrap(model, **options):
    return UncertaintyClassifier(model, random_state=0, **options)


@pytest.fixture(scope="module")
def model():
    return wrap(forest()).fit(X, y)


@pytest.mark.parametrize("family", [forest(), HistGradientBoostingClassifier(max_iter=25)])
def test_more_rows_help_on_a_hard_problem_without_noise(family):
    X, y = nearest_centres(5000)
    forecast = learning_forecast(wrap(family).fit(X[:500], y[:500]), X[3000:], factors=6)
    real = 1 - wrap(family).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])
    [(low, high)] = forecast.error_interval
    assert low < real < high < forecast.error_now * 1.05
    assert forecast.advice.startswith("More rows would help:")


def test_noise_is_the_floor(model):
    forecast = learning_forecast(model, X_new)
    assert forecast.floor == pytest.approx(0.159, abs=0.025)  # The Bayes error.
    assert (np.diff([forecast.error_now, *forecast.error, forecast.floor]) < 0).all()
    assert forecast.advice.startswith("More rows would hardly help")
    today = learning_forecast(model, X_new, factors=[1]).error
    assert_allclose(today, model.predict_uncertainty(X_new).total.mean())


def test_a_linear_model_is_not_promised_what_only_another_could_reach():
    X, y = nearest_centres(9000)
    model = wrap(LogisticRegression()).fit(X[:700], y[:700])
    forecast = learning_forecast(model, X[7000:])
    real = 1 - LogisticRegression().fit(X[:7000], y[:7000]).score(X[7000:], y[7000:])
    assert model.predict_uncertainty(X[7000:]).aleatoric.mean() < real / 2
    assert_allclose([forecast.error[-1], forecast.floor], real, atol=0.05)


def test_more_of_the_same_rows_are_not_promised_to_reach_unfamiliar_ones(model):
    forecast = learning_forecast(model, X_new + np.array([0, 9]))
    assert forecast.floor == pytest.approx(forecast.error_now, abs=0.002)
    assert "unlike the training rows" in forecast.advice


def test_a_curve_on_some_of_the_training_rows_is_not_taken_for_the_model_s():
    model = wrap(FrozenEstimator(forest().fit(X, y))).fit(X[:300], y[:300], X_train=X, y_train=y)
    with pytest.raises(ValueError, match="shares rows with X_train"):
        learning_forecast(model, X_new)


def test_it_looks_through_pipelines_searches_and_rejectors():
    inner = wrap(LogisticRegression())
    search = GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2).fit(X, y)
    scaler, last = search.best_estimator_
    expected, frozen = learning_forecast(last, scaler.transform(X_new)), FrozenEstimator(search)
    rejector = RejectionClassifier(frozen, measure="entropy").fit(*two_gaussians(300, 2)[:2])
    for outer in (search, frozen, rejector):
        assert_allclose(learning_forecast(outer, X_new).error, expected.error)


def test_it_follows_costs_and_no_other_unit(model):
    plain = learning_forecast(model, X_new)
    for measure, unit in [
        (Wasserstein(cost=[[0, 7], [7, 0]], normalize=True), 7),
        (Wasserstein(order={0: 0, 1: 3}), 3),
        ("entropy", 1),
    ]:
        priced = copy.copy(model).set_params(measure=measure)
        forecast = learning_forecast(priced, X_new)
        assert_allclose(forecast.error_interval, unit * plain.error_interval)
        assert ("mean cost" in str(forecast)) == (unit > 1)
        assert priced.measure is measure


def test_segments_by_a_column_that_the_model_lacks_or_by_values():
    frame, new = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (X, X_new))
    model, side = wrap(forest()).fit(frame, y), np.where(new.a.abs() < 1, "<b>near</b>", "far")
    forecast = learning_forecast(model, new.assign(side=side), by="side")
    alone = learning_forecast(model, new[side == "far"])
    assert_allclose(forecast.segments["far"].error, alone.error)
    assert forecast.segments["<b>near</b>"].floor > 2 * alone.floor
    table = forecast.to_frame()
    pd.testing.assert_frame_equal(table, learning_forecast(model, new, by=side).to_frame())
    assert table["training_rows"].tolist() == [3000, 7500, 15_000] * 3
    assert "<b>" in str(forecast)
    assert "<b>" not in forecast._repr_html_()


def test_it_refuses_what_was_not_measured():
    trained = LogisticRegression().fit(X, y)
    assumed = wrap(FrozenEstimator(trained)).fit(*two_gaussians(300, 2)[:2])
    with pytest.raises(ValueError, match="X_train and y_train"):
        learning_forecast(assumed, X_new)
    for bare in (trained, wrap(forest(), smoothing=None).fit(X, y), wrap(forest())):
        with pytest.raises(ValueError, match=r"fitted UncertaintyClassifier\(model\)"):
            learning_forecast(bare, X_new)


@pytest.mark.parametrize("factors", [[], [0.5], [np.inf], [np.nan], "2", [[2]], None])
def test_bad_factors_are_refused(model, factors):
    with pytest.raises(ValueError, match="multiples of today's training rows"):
        learning_forecast(model, X_new, factors=factors)


def test_the_display_draws_the_curve_the_forecast_and_the_floor(model):
    display = LearningForecastDisplay.from_estimator(model, X_new, factors=(4, 2))
    measured, ahead, floor = display.ax_.lines
    assert measured.get_xdata().tolist() == [188, 1500]
    assert ahead.get_xdata().tolist() == [1500, 3000, 6000]
    assert_allclose(ahead.get_ydata()[1:], display.forecast.error[::-1])
    assert floor.get_ydata()[0] == display.forecast.floor


def test_rows_at_the_boundary_of_an_accurate_model_are_not_unfamiliar():
    rows = np.random.default_rng(0).normal(size=(25_000, 3))
    labels = rows[:, 0] > rows[:, 1] / 2
    model = wrap(BayesianLogisticRegression()).fit(rows[:15_000], labels[:15_000])
    assert learning_forecast(model, rows[15_000:]).unfamiliar < 0.001


def test_the_interval_is_as_wide_as_the_groups_are_few():
    rows = np.arange(120).repeat(12)
    noise = np.random.default_rng(0).normal(0, 0.01, (len(rows), 2))
    grouped = wrap(LogisticRegression()).fit(X[rows] + noise, y[rows], groups=rows)
    plain = wrap(LogisticRegression()).fit(X[:120], y[:120])
    widths = [np.ptp(learning_forecast(m, X_new).error_interval[0]) for m in (grouped, plain)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)
