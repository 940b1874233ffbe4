import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.stats import hypergeom
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier, decide
from sklearn_wuq.inspection import drift_report
from sklearn_wuq.inspection._drift_columns import log_hypergeometric_tail, pool_columns
from sklearn_wuq.metrics import rejection_report
from tests.helpers import forest, mixed_frame, preprocess
from tests.inspection.texts import reviews, text_model


def loans(n_rows, seed):
    """Income matters most and debt less; the fee is constant."""
    rng = np.random.default_rng(seed)
    income, debt, noise = rng.normal(size=(3, n_rows))
    region = rng.choice(["north", "south", "west"], n_rows)
    y = 3 * income - debt + (region == "west") + rng.logistic(size=n_rows) > 0
    numbers = {"income": income + 3, "debt": debt, "noise": noise, "fee": 1.0}
    return pd.DataFrame(numbers).assign(region=region), y


@pytest.fixture(scope="module")
def fitted():
    X, y = loans(1500, 0)
    return UncertaintyClassifier(random_state=0).fit(X, y), X


def test_the_tail_is_bounded_closely_where_it_is_small():
    k = np.arange(61)
    exact = np.minimum(hypergeom.sf(k - 1, 500, 60, 200), hypergeom.cdf(k, 500, 60, 200))
    bound = np.exp(log_hypergeometric_tail(k, np.full(61, 60), 200, 300))
    assert (bound >= exact * (1 - 1e-9)).all()
    assert (bound < 1.1 * exact)[exact < 1e-3].all()


@pytest.mark.parametrize("n_columns", [2, 60])
def test_clean_batches_raise_few_alarms_whatever_the_number_of_columns(n_columns):
    rng, state, alarms = np.random.default_rng(0), np.random.RandomState(0), 0
    for _ in range(60):
        X = np.exp(rng.normal(size=(400, n_columns)) + rng.normal(size=(400, 1)))
        X[:, ::2] = X[:, ::2].round()
        X[rng.random(X.shape) < 0.05] = np.nan
        alarms += bool(pool_columns(X, 150, state).find_changes(0.01, state))
    assert alarms <= 3


def test_a_clean_batch_gets_a_narrow_interval_around_its_error(fitted):
    model, reference = fitted
    X, y = loans(2000, 1)
    report = drift_report(model, X, reference)
    low, high = report.error_interval
    assert (report.drifted, report.columns, report.coverage) == (False, [], None)
    assert low < 1 - model.score(X, y) < high < low + 0.06
    assert str(report).startswith("No drift")
    assert report.to_frame().empty


FAULTS = [
    ("income", lambda x: x * 5),
    ("income", lambda x: x / 5),
    ("debt", lambda x: x / 5),
    ("income", lambda x: x.mask(x.index % 3 == 0)),
    ("income", lambda x: x.mask(x.index % 20 == 0, -999)),
    ("income", lambda x: x * np.nan),
    ("income", lambda x: x * 0 + 3),
    ("region", lambda x: x.mask(x.index % 20 == 0, "east")),
    ("region", lambda x: x.str.upper()),
    ("region", lambda x: x.mask(x.index % 5 == 0)),
    ("fee", lambda x: x + 0.01),
]


@pytest.mark.parametrize(("column", "fault"), FAULTS)
def test_a_fault_is_found_and_the_error_follows_it(fitted, column, fault):
    model, reference = fitted
    X, y = loans(1000, 2)
    X[column] = fault(X[column])
    report, truth = drift_report(model, X, reference), 1 - model.score(X, y)
    assert report.drifted
    assert report.columns == [column]
    assert report.error_interval[0] < truth < report.error_interval[1]
    # Three standard errors: up to 0.016 from counting 1,000 rows, and 0.012 from the mending.
    assert report.error == pytest.approx(truth, abs=0.06)


def test_columns_are_ranked_by_harm_and_not_by_the_size_of_the_change(fitted):
    model, reference = fitted
    X, _ = loans(1000, 3)
    changed = X.assign(noise=X["noise"] + 2, debt=X["debt"] + 1, income=X["income"] + 0.7)
    report = pickle.loads(pickle.dumps(drift_report(model, changed, reference)))
    assert report.columns == list(report.to_frame().index) == ["income", "debt", "noise"]
    real_harm = np.mean(model.predict(X.assign(income=changed["income"])) != model.predict(X))
    assert report.harm[0] == pytest.approx(real_harm, abs=0.04)
    assert str(report) == str(drift_report(model, changed, reference))


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    X = X[:, 18:46]
    return (
        UncertaintyClassifier(forest(), random_state=0).fit(X[::2], y[::2]),
        X[::2],
        X[1::2],
        y[1::2],
    )


def test_real_rows_of_a_few_classes_are_not_taken_for_a_fault(digits):
    model, reference, X, y = digits
    X, y = X[y < 2], y[y < 2]
    report = drift_report(model, X, reference)
    assert report.drifted
    assert report.error == pytest.approx(1 - model.score(X, y), abs=0.06)


def test_a_column_in_the_wrong_rows_is_found_by_its_partners(digits):
    model, reference, X, _ = digits
    X = X.copy()
    X[:, 16] = np.random.default_rng(0).permutation(X[:, 16])
    report = drift_report(model, X, reference)
    assert (report.columns, report.changes) == ([16], ["at odds with other columns"])


def test_sparse_rows_agree_with_dense_ones(digits):
    model, reference, X, _ = digits
    X = X * np.where(np.arange(X.shape[1]) == 3, 5, 1)
    dense = drift_report(model, X, reference)
    report = drift_report(model, sparse.csr_array(X), sparse.csc_matrix(reference))
    assert report.columns == dense.columns == [3]
    assert report.error == pytest.approx(dense.error, abs=0.01)


def test_containers_agree_through_a_search():
    X, y = mixed_frame(900)
    pipeline = make_pipeline(preprocess(), UncertaintyClassifier(forest(10), random_state=0))
    model = FrozenEstimator(GridSearchCV(pipeline, {}, cv=2).fit(X[:500], y[:500]))
    batch = X[500:].assign(size=X["size"][500:] * 10, colour="red")
    expected = drift_report(model, batch, X[:500])
    assert set(expected.columns) == {"size", "colour"}
    categories = [part.astype({"colour": "category"}) for part in (batch, X[:500])]
    assert str(drift_report(model, *categories)) == str(expected)


def test_polars_agrees_with_pandas(fitted):
    model, reference = fitted
    X = loans(500, 4)[0].assign(region="east").eval("debt = debt * 9")
    frames = [
        pl.DataFrame(part.to_dict("list")).cast({"region": pl.Categorical})
        for part in (X, reference)
    ]
    assert str(drift_report(model, *frames)) == str(drift_report(model, X, reference))


def test_texts():
    (reference, y), (texts, truth) = reviews(400), reviews(300, seed=1)
    model = text_model().fit(reference, y)
    assert not drift_report(model, texts, reference).drifted
    texts[:100] = [" ".join(word[::-1] + "o" for word in text.split()) for text in texts[:100]]
    report = drift_report(model, pd.Series(texts), reference)
    assert report.columns == ["text"]
    assert report.error_interval[0] < 1 - model.score(texts, truth) < report.error_interval[1]


def test_texts_of_no_class_may_all_be_wrong():
    (reference, y), (texts, truth) = reviews(400), reviews(300, seed=1)
    model = text_model().fit(reference, y)
    texts[:150] = [f"{text} subject{i}" for i, text in enumerate(texts[:150])]
    truth[:150] = 2
    report = drift_report(model, texts, reference)
    assert np.mean(model.predict(texts) != truth) < report.error_interval[1] < 0.8
    assert report.changes == ["share of rare words above 0%"]
    np.testing.assert_allclose(report.shares, [[0, 0.5]])


def test_the_reference_s_error_and_the_predicted_classes_are_shown(fitted):
    model, reference = fitted
    X = loans(500, 6)[0].eval("income = income / 5")
    report = drift_report(model, X, reference)
    before, now = model.predict(reference).mean(), model.predict(X).mean()
    assert report.predicted_shares[True] == (before, now)
    assert report.reference_error == pytest.approx(1 - model.predict_proba(reference).max(1).mean())
    assert f"True from {before:.1%} to {now:.1%}" in str(report)
    assert f"{report.reference_error:.1%} in the reference" in str(report)


def test_a_rejector_s_promise_ends_when_drift_reaches_its_model():
    (reference, y), (X, _) = loans(1500, 0), loans(500, 5)
    keep = make_column_transformer(("passthrough", ["income", "debt"]))
    model = make_pipeline(keep, RejectionClassifier(forest(), risk=0.1, random_state=0))
    model.fit(reference, y)
    for batch, applies in [(X, True), (X.assign(fee=2), True), (X.assign(income=3), False)]:
        report = drift_report(model, batch, reference)
        assert report.coverage == decide(model, batch).accepted.mean()
        assert report.promise_applies is applies
        assert ("recertify" in str(report)) is not applies


def test_harmless_drift_leaves_a_promise_standing():
    (reference, y), (X, y_new) = loans(4000, 0), loans(3000, 5)
    model = RejectionClassifier(risk=0.1, random_state=0).fit(reference, y)
    is_kept = (X["region"] != "south") | (X.index % 3 == 0)
    report = drift_report(model, X[is_kept], reference)
    assert rejection_report(y_new[is_kept], model.decide(X[is_kept])).overall_error < 0.1
    assert (report.columns, report.promise_applies) == (["region"], True)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_column_that_the_model_drops_is_no_drift(is_inside):
    (reference, y), (X, _) = loans(1000, 0), loans(500, 5)
    keep, last = make_column_transformer(("passthrough", ["income", "debt"])), LogisticRegression()
    model = (
        UncertaintyClassifier(make_pipeline(keep, last))
        if is_inside
        else make_pipeline(keep, UncertaintyClassifier(last))
    ).fit(reference, y)
    X = X.assign(noise=X["noise"] + 50, region="east")
    assert not drift_report(model, X, reference).drifted
    assert drift_report(model, X.assign(debt=0), reference).columns == ["debt"]


def shifted(n_rows, shares, seed):
    """Three overlapping classes, and a fourth that lies beside the first."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    centres = np.array([[0, 0, 0, 0], [2, 1, 0, 0], [0, 1.5, 1.5, 0], [-2, -2, -1, 2]])
    return centres[y] + rng.normal(size=(n_rows, 4)), y


@pytest.fixture(scope="module")
def promising():
    X, y = shifted(8000, [0.8, 0.15, 0.05], 0)
    return RejectionClassifier(LogisticRegression(), risk=0.06, random_state=0).fit(X, y), X


def test_new_class_shares_are_estimated_with_their_errors(promising):
    (model, reference), (X, y) = promising, shifted(3000, [0.4, 0.15, 0.45], 1)
    report, said = drift_report(model, X, reference), model.assess(X).labels
    expected = [[0.8, 0.4], [0.15, 0.15], [0.05, 0.45]]
    np.testing.assert_allclose(list(report.class_shares.values()), expected, atol=0.05)
    np.testing.assert_allclose(report.confusion, confusion_matrix(y, said) / 3000, atol=0.04)
    assert report.error_interval[0] < np.mean(said != y) < report.error_interval[1]
    assert rejection_report(y, model.decide(X)).overall_error > 0.12
    assert report.promise_applies is False


def test_an_unknown_class_ends_a_promise(promising):
    (model, reference), (X, y) = promising, shifted(3000, [0.68, 0.13, 0.04, 0.15], 1)
    report = drift_report(model, X, reference)
    assert rejection_report(y, model.decide(X)).overall_error > 0.12
    assert report.promise_applies is False
    assert report.unknown_share == pytest.approx(0.15, abs=0.06)
    assert np.mean(model.assess(X).labels != y) < report.error_interval[1]


def test_a_date_that_keeps_growing_leaves_a_promise_standing():
    (reference, y), (X, _) = loans(4000, 1), loans(2000, 6)
    days = pd.date_range("2020-01-01", periods=22_000, freq="h")
    reference, X = reference.assign(day=days[:4000]), X.assign(day=days[20_000:])
    model = RejectionClassifier(risk=0.1, random_state=0).fit(reference, y)
    report = drift_report(model, X, reference)
    assert (report.columns, report.unknown_share, report.promise_applies) == (["day"], 0, True)


def test_the_interval_is_wider_for_a_model_that_few_labels_checked():
    (X, y), (batch, _) = shifted(5000, [0.5, 0.5], 0), shifted(3000, [0.5, 0.5], 1)
    frozen = FrozenEstimator(LogisticRegression().fit(X[2000:], y[2000:]))
    for n_rows in (100, 1000):
        report = drift_report(UncertaintyClassifier(frozen).fit(X[:n_rows], y[:n_rows]), batch, X)
        deviation = np.sqrt(report.error * (1 - report.error) * (1 / n_rows + 1 / 3000))
        assert np.ptp(report.error_interval) == pytest.approx(2 * 1.96 * deviation, rel=0.1)


def test_a_model_with_no_novelty_score_gets_its_report():
    (reference, y), (X, y_new) = loans(1500, 0), loans(1000, 2)
    model = UncertaintyClassifier(novelty=None, random_state=0).fit(reference, y)
    assert not drift_report(model, X, reference).drifted
    X["income"] /= 5
    report = drift_report(model, X, reference)
    assert report.columns == ["income"]
    assert report.error == pytest.approx(1 - model.score(X, y_new), abs=0.06)


def test_a_promise_ends_in_the_one_segment_that_is_broken():
    (reference, y), (X, _) = loans(6000, 0), loans(3000, 5)
    model = RejectionClassifier(recall={True: 0.9}, by="region", random_state=0).fit(reference, y)
    assert drift_report(model, X, reference).promise_applies
    X.loc[X["region"] == "west", "income"] = 2.0
    assert drift_report(model, X, reference).promise_applies is False


@pytest.mark.parametrize("hold", [np.float32, lambda x: np.float32(x).astype(float)])
def test_float32_is_no_drift_on_either_side(hold):
    rng = np.random.default_rng(0)
    X = rng.choice([0.1, 0.7, 123456789.1], (1200, 3))
    model = UncertaintyClassifier(forest(5)).fit(X[:600], X[:600, 0] > 0.5)
    assert not drift_report(model, hold(X[600:]), X[:600]).drifted
    assert not drift_report(model, X[600:], hold(X[:600])).drifted


def test_what_is_gone_is_named(fitted):
    (model, reference), X = fitted, loans(600, 7)[0]
    assert drift_report(model, X.query("region != 'south'"), reference).changes == [
        "equal to 'south'"
    ]
    assert drift_report(model, X, reference.assign(debt=np.nan)).changes == ["missing"]


@pytest.mark.parametrize("step", [250, 5])
def test_rows_that_the_model_refuses_are_counted_and_the_others_judged(step):
    (reference, y), (X, y_new) = loans(1000, 0), loans(500, 5)
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = make_pipeline(encoder, UncertaintyClassifier(LogisticRegression())).fit(reference, y)
    is_new = X.index % step == 0
    X.loc[is_new, "region"] = "east"
    report = drift_report(model, X, reference)
    assert report.refused_share == 1 / step
    assert report.columns == ["region"] * (step == 5)
    assert report.error == pytest.approx(1 - model.score(X[~is_new], y_new[~is_new]), abs=0.05)
    with pytest.raises(ValueError, match="unknown categories"):
        drift_report(model, X[is_new][:3], reference)


def test_several_outputs_are_reported_one_at_a_time():
    X, y = shifted(200, [0.5, 0.5], 0)
    model = MultiOutputClassifier(UncertaintyClassifier(LogisticRegression())).fit(X, np.c_[y, y])
    with pytest.raises(TypeError, match=r"estimators_\[0\]"):
        drift_report(model, X, X)
    assert not drift_report(model.estimators_[0], X, X).drifted


def test_one_row_is_a_batch_and_a_plain_model_is_refused(fitted):
    model, reference = fitted
    assert not drift_report(model, reference[:1], reference).drifted
    X, y = np.eye(4), [0, 1, 0, 1]
    with pytest.raises(TypeError, match="Wrap it"):
        drift_report(forest(2).fit(X, y), X, X)


def test_dates_are_shown_as_dates():
    days = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=200)})
    model = UncertaintyClassifier(random_state=0).fit(days[:100], np.arange(100) % 2)
    assert drift_report(model, days[100:], days[:100]).changes == ["above 2021-04-11T00:00:00"]


def test_a_segment_that_only_the_rejector_reads_is_watched():
    X, y = shifted(3000, [0.5, 0.5], 0)
    X = pd.DataFrame(X).add_prefix("x")
    frozen = FrozenEstimator(LogisticRegression().fit(X[:1000], y[:1000]))
    X = X.assign(shop=np.resize(["N", "S"], len(X)))
    model = RejectionClassifier(frozen, risk=0.2, by="shop").fit(X[1000:2000], y[1000:2000])
    report = drift_report(model, X[2000:].assign(shop=X["shop"].str.lower()), X[1000:2000])
    assert (report.columns, report.coverage) == (["shop"], 0)
