"""The same information in another dtype, unit or container gives the same answer or an error."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from sklearn_wuq._estimators.default_model import TableEncoder

RNG = np.random.default_rng(0)
NOISE, SIGNAL = RNG.normal(size=900), RNG.uniform(size=900)
LABELS = SIGNAL > 0.5
START = pd.Timestamp("2024-03-01 10:00")


def after(seconds):
    return pd.Series(START + pd.to_timedelta(SIGNAL * seconds, unit="s"))


def fit(X, y, **options):
    forest = RandomForestClassifier(10, random_state=0, **options)
    return make_pipeline(TableEncoder(random_state=0), forest).fit(X, y)


def accuracy(X, y=LABELS):
    cut = 2 * len(y) // 3
    return fit(X[:cut], y[:cut]).score(X[cut:], y[cut:])


def marked(values, marker):
    return [marker if row % 200 == 3 else value for row, value in enumerate(values)]


READABLE = {
    "tiny": SIGNAL * 1e-12,
    "huge": SIGNAL * 1e200,
    "offset": SIGNAL + 1e9,
    "offset with a marker": marked(SIGNAL + 1e9, 0),
    "identifiers": (SIGNAL * 1e4).astype(int) + 10**15,
    "large integers": (SIGNAL * 100).astype(int) + 10**18,
    "large integers with gaps": pd.array(marked((SIGNAL * 100).astype(int) - 10**18, None)),
    "nanoseconds": after(1e-7),
    "zoned nanoseconds with gaps": after(1e-7).dt.tz_localize("Asia/Tokyo").mask(NOISE > 2.5),
    "milliseconds": after(0.05),
    "minutes": after(3000),
    "zoned": after(3000).dt.tz_localize("Asia/Tokyo"),
    "durations": after(1e-3) - START,
    "periods": after(3e8).dt.to_period("D"),
    "dates": after(3e7).dt.date,
    "times of day": after(3000).dt.time,
    "ISO dates": after(3e7).dt.strftime("%Y-%m-%d"),
    "ISO times": after(60).astype(str),
    "blank": marked(SIGNAL, ""),
    "question mark": marked(map(str, SIGNAL), "?"),
    "word": marked(SIGNAL, "unknown"),
    "codes": np.array(["1", "2", "3", "4+"])[(SIGNAL * 4).astype(int)],
    "sentences": [f"parcel {i} came {'late' if y else 'early'}" for i, y in enumerate(LABELS)],
    "no spaces": [f"订单{i}{'要求退款' if y else '已经送达'}" for i, y in enumerate(LABELS)],
    "article numbers": [f"SKU {int(x * 100)}" for x in SIGNAL],
    "addresses": [f"user{i}@{'mail.org' if y else 'post.net'}" for i, y in enumerate(LABELS)],
}
FORMATS = [
    "%d/%m/%Y",
    "%d.%m.%y %H:%M",
    "%d %B %Y",
    "%b %d, %Y %I:%M %p",
    "%a, %d-%b-%y",
    "%Y/%m/%d",
]
REFUSED = [
    [(x, 1 - x) for x in SIGNAL.tolist()],
    *(after(3e7).dt.strftime(style) for style in FORMATS),
    (after(3e7) - START).astype(str),
    *([style.format(x * 1e4) for x in SIGNAL] for style in ["${:,.2f}", "{:,.0f}", "{:.1f} kg"]),
    *([style.format(x * 1e4) for x in SIGNAL] for style in ["EUR {:.0f}", "ZAR {:.2f}", "₹{:.0f}"]),
    *([f"{x * 1e7:,.0f}".replace(",", gap) for x in SIGNAL] for gap in " '\u202f"),
    [f"{x:.1%}" for x in SIGNAL],
    [f"note {row}" if row % 100 == 0 else x for row, x in enumerate(SIGNAL)],
    [f"note {row}" if row % 10 == 0 else x for row, x in enumerate(SIGNAL)],
]


@pytest.mark.parametrize("name", READABLE)
def test_a_signal_is_learnt_however_it_is_stored(name):
    assert accuracy(pd.DataFrame({"x": NOISE, "c": READABLE[name]})) > 0.97


@pytest.mark.parametrize("values", REFUSED)
def test_text_that_hides_an_order_is_refused_by_name_with_a_remedy_that_works(values):
    X = pd.DataFrame({"x": NOISE, "c": values})
    with pytest.raises(ValueError, match=r"column 'c'.*categorical dtype"):
        TableEncoder().fit(X, LABELS)
    assert np.isfinite(fit(X.astype({"c": "category"}), LABELS).predict_proba(X)).all()


@pytest.mark.parametrize("seed", range(3))
def test_containers_and_dtypes_give_the_same_features(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "size": marked(rng.normal(size=900).tolist(), None),
        "count": rng.poisson(3, 900).tolist(),
        "flag": (rng.random(900) < 0.3).tolist(),
        "when": (rng.integers(10**6, size=900) + 17 * 10**11).astype("M8[ms]").tolist(),
        "kind": marked(rng.choice(["1", "2", "3", "4+"], 900).tolist(), None),
        "shop": [f"s{level}" for level in rng.integers(150, size=900)],
        "note": READABLE["sentences"],
    }
    frame = pd.DataFrame(columns)
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    forms = [
        frame.convert_dtypes(),
        frame.astype(object).set_axis(rng.permutation(900)),
        frame.astype({"kind": "category", "shop": "category", "when": "M8[ms]", "count": "u1"}),
        pd.read_csv(io.StringIO(frame.to_csv(index=False))),
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"shop": pl.Categorical, "when": pl.Datetime("ns")}),
        rows,
        np.array(rows, dtype=object),
    ]
    reference = TableEncoder(random_state=0)
    held_out, new = reference.fit_transform(frame, LABELS), reference.transform(frame)
    for form in forms:
        encoder = TableEncoder(random_state=0)
        assert_array_equal(encoder.fit_transform(form, LABELS), held_out)
        encoder = pickle.loads(pickle.dumps(encoder))
        assert_array_equal(encoder.transform(form), new)
        assert_array_equal(encoder.transform(form[:1]), new[:1])
    with pytest.raises(ValueError, match="same order"):
        reference.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize(("origin", "dtype"), [(10**18, "i8"), (17 * 10**17, "M8[ns]")])
def test_the_last_digits_are_kept_in_every_container(origin, dtype):
    steps = np.arange(200)
    X = (origin + steps).astype(dtype)[:, None]
    encoder = TableEncoder().fit(X, steps % 2)
    expected = encoder.transform(X)
    assert (np.diff(expected[:, 0]) > 0).all()
    for form in (pd.DataFrame(X), pl.DataFrame(X)):
        assert_array_equal(TableEncoder().fit(form, steps % 2).transform(form[:3]), expected[:3])


@pytest.mark.parametrize("factor", [2.0**-70, 2.0**200])
def test_the_unit_does_not_matter(factor):
    X, y = np.c_[NOISE, SIGNAL], NOISE + SIGNAL > 1
    expected = fit(X[:600], y[:600]).predict_proba(X)
    assert_array_equal(fit(X[:600] * factor, y[:600]).predict_proba(X * factor), expected)


@pytest.mark.parametrize("n_classes", [2, 5, 40])
def test_many_levels_are_learnt_in_few_features(n_classes):
    rng = np.random.default_rng(1)
    levels = rng.integers(500, size=9000)
    X = pd.DataFrame({"c": [f"z{level}" for level in levels], "x": rng.normal(size=9000)})
    y = np.r_[n_classes, levels[1:] % n_classes]
    assert accuracy(X, y) > 0.97
    assert TableEncoder().fit_transform(X, y).shape[1] < 10


@pytest.mark.parametrize("repeats", ["none", "groups"])
def test_training_features_do_not_give_their_labels_away(repeats):
    rng = np.random.default_rng(2)
    rows = np.arange(3000) % (3000 if repeats == "none" else 1000)
    names, y = rng.integers(2000, size=3000)[rows], rng.integers(2, size=3000)[rows]
    X = pd.DataFrame({"c": [f"z{n}" for n in names], "note": [f"seen by z{n}" for n in names]})
    X.insert(0, "x", rng.normal(size=3000))
    encoder = TableEncoder(random_state=0)
    held_out = encoder.fit_transform(X, y, groups=rows if repeats == "groups" else None)
    for column in (1, 2, 3)[: held_out.shape[1] - 1]:
        assert roc_auc_score(y, held_out[:, column]) == pytest.approx(0.5, abs=0.05)
        assert roc_auc_score(y, encoder.transform(X)[:, column]) > 0.8


def test_scores_are_weighted_class_shares_of_other_rows():
    rng = np.random.default_rng(3)
    levels = rng.integers(100, size=20_000)
    X, y = pd.DataFrame({"c": [f"z{n}" for n in levels]}), rng.random(20_000) < levels / 100
    weights = np.where(y, 3e6, 1e6)
    scores = TableEncoder(random_state=0).fit(X, y, weights).transform(X)[:, -1]
    shares = np.bincount(levels, weights * y) / np.bincount(levels, weights)
    assert_allclose(scores, shares[levels] - np.average(y, weights=weights), atol=0.03)


def test_sparse_rows_stay_sparse_with_nan_offsets_and_long_indices():
    dense = np.c_[np.where(SIGNAL > 0.75, np.nan, 0), SIGNAL * 60 + 1.7e9, np.zeros((900, 3))]
    dense[SIGNAL > 0.75, 1] = 1.7e9
    X = sparse.csr_array(dense)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    model = fit(X, LABELS)
    assert model[0].transform(X).nnz <= X.nnz
    assert accuracy(X) > 0.97
    assert_array_equal(model.predict_proba(dense), model.predict_proba(X))
    model = fit(dense, LABELS)
    assert_array_equal(model.predict_proba(dense), model.predict_proba(X))
    assert np.isnan(X.data).sum() == np.sum(SIGNAL > 0.75)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (np.asarray, "position 1"),
        (sparse.coo_matrix, "position 1"),
        (lambda X: pd.DataFrame(X, columns=["a", "ratio"]).assign(kind="u"), "'ratio'"),
    ],
)
def test_infinity_is_named_and_a_wild_value_is_answered(form, name):
    X = np.c_[NOISE, SIGNAL]
    model = fit(form(X), LABELS)
    assert list(model.predict(form(np.array([[0, 1e300], [0, -1e300]])))) == [True, False]
    X[5, 1] = -np.inf
    for call in (model.predict, lambda X: fit(X, LABELS)):
        with pytest.raises(ValueError, match=f"{name} holds infinity"):
            call(form(X))


@pytest.mark.filterwarnings("ignore")
def test_it_is_a_scikit_learn_transformer():
    results = check_estimator(TableEncoder(), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
