import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from sklearn_wuq._tables._copies import find_copies
from sklearn_wuq._tables._recurrence import unlikely_to_recur
from sklearn_wuq._tables._rows import take_rows

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(500, 5))
LABELS = RNG.integers(2, size=500)
SENTENCES = [f"parcel {i} came late" for i in range(500)]
ORIGINALS = {
    "floats": NORMAL,
    "one float": NORMAL[:, :1],
    "rounded": NORMAL.round(1),
    "binary": RNG.integers(2, size=(500, 30)),
    "sparse": sparse.csr_matrix(RNG.poisson(0.05, (500, 400))),
    "images": RNG.integers(9, size=(500, 4, 4)),
    "texts": SENTENCES,
    "dicts": [{"a": a, "b": b, "c": c} for a, b, c in NORMAL[:, :3]],
    "sentences in pandas": pd.DataFrame({"note": SENTENCES, "kind": "u"}),
    "times in polars": pl.DataFrame({"at": (NORMAL[:, 0] * 1e9).astype("M8[ms]"), "kind": "u"}),
}
LEVELS = RNG.integers(500, size=5000)
COUNTS = RNG.poisson(0.4, (5000, 30)) * (RNG.random((5000, 1)) < 0.8)
DISCRETE = {
    "binary": RNG.integers(2, size=(5000, 8)),
    "four levels": RNG.normal(size=4)[RNG.integers(4, size=(5000, 4))],
    "two scores": RNG.normal(size=30)[RNG.integers(30, size=(5000, 2))],
    "category": pd.DataFrame({"c": [f"z{level}" for level in LEVELS]}),
    "postcodes": RNG.integers(10**5, size=(500, 1))[LEVELS],
    "scaled codes": LEVELS[:, None] / 144.3,
    "one-hot": sparse.eye(500, format="csr")[LEVELS],
    "one-hot, dense": np.eye(500)[LEVELS],
    "rounded": RNG.normal(size=(5000, 1)).round(2),
    "empty rows": COUNTS,
    "empty rows, sparse": sparse.csr_array(COUNTS),
    "short texts": [f"z{level}" for level in LEVELS],
}


def copies(X, y=None):
    return find_copies(X, y, np.random.default_rng(0))


@pytest.mark.parametrize("name", ORIGINALS)
def test_tiled_and_oversampled_rows_are_copies(name):
    for rows in (np.arange(500), np.arange(2000) % 500, np.r_[:500, np.arange(400) % 25]):
        assert_array_equal(copies(take_rows(ORIGINALS[name], rows), LABELS[rows]), rows)
    assert unlikely_to_recur(ORIGINALS[name]).mean() > 0.99


@pytest.mark.parametrize("name", DISCRETE)
def test_rows_that_repeat_by_chance_are_not(name):
    assert np.mean(copies(DISCRETE[name]) != np.arange(5000)) < 0.002


@pytest.mark.parametrize("rate", [0.5, 0.02])
def test_conflicting_labels_clear_the_suspects(rate):
    labels = np.where(np.random.default_rng(1).random(2000) < rate, "yes", "no")
    assert_array_equal(copies(np.tile(NORMAL, (4, 1)), pd.Series(labels)), np.arange(2000))


def test_copied_rare_rows_show_that_the_common_ones_were_copied_too():
    rng = np.random.default_rng(1)
    X, y = rng.poisson(1.5, (1000, 6)), rng.integers(2, size=1000)
    rows = np.r_[:1000, np.tile(np.flatnonzero(y), 2)]
    found = copies(X[rows], y[rows])
    assert np.mean(unlikely_to_recur(X[rows])) < 0.7
    assert np.mean(found[1000:] == found[rows[1000:]]) > 0.99
    assert np.mean(found[:1000][y == 0] == np.flatnonzero(y == 0)) > 0.98


def test_sparse_and_dense_forms_agree():
    rng = np.random.default_rng(1)
    X = rng.poisson([0.02, 0.1, 0.2, 0.3, 0.5, 1, 3], (800, 7)) * 1.0
    X[:, 1] *= rng.random(800)
    expected = unlikely_to_recur(X)
    assert 0.1 < expected.mean() < 0.9
    for form in (sparse.csc_array(X), pd.DataFrame(X), X.tolist()):
        assert_array_equal(unlikely_to_recur(form), expected)
        assert_array_equal(copies(form), copies(X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("n_columns", "n_visits"), [(5, 4), (12, 2), (80, 15)])
def test_visits_of_one_patient_are_near_copies(n_columns, n_visits, form):
    rng = np.random.default_rng(1)
    patients = rng.permutation(1500) // n_visits
    X = rng.normal(size=(1500, n_columns))[patients] + rng.normal(0, 0.02, (1500, n_columns))
    X = form(X * rng.lognormal(0, 3, n_columns))
    assert adjusted_rand_score(patients, copies(X, patients % 2)) > 0.95
    assert_array_equal(copies(X, rng.integers(2, size=1500)), np.arange(1500))


def test_near_and_exact_copies_combine():
    patients = np.arange(1000) % 500
    X = NORMAL[patients] + np.random.default_rng(1).normal(0, 0.005, (1000, 5))
    frame = pd.DataFrame(np.r_[X, X]).assign(kind="u", gap=np.nan)
    assert_array_equal(copies(frame), np.r_[patients, patients])


@pytest.mark.parametrize("kind", ["line", "plane", "zero-inflated", "counts"])
def test_crowded_rows_are_not_near_copies_and_take_little_memory(kind):
    rng = np.random.default_rng(2)
    X = {
        "line": lambda: rng.normal(size=(30_000, 1)) * [1, 2, 3, 4],
        "plane": lambda: rng.normal(size=(30_000, 2)) @ rng.normal(size=(2, 4)),
        "zero-inflated": lambda: rng.lognormal(size=(30_000, 6)) * (rng.random((30_000, 6)) < 0.1),
        "counts": lambda: rng.poisson(0.3, (30_000, 6)),
    }[kind]()
    tracemalloc.start()
    found = copies(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(found != np.arange(len(X))) < 0.002
    assert peak < 20e6


STAMPS = {
    "id": lambda rng: [rng.permutation(1500)],
    "batch": lambda rng: [np.arange(1500) // 500],
    "time and batch": lambda rng: [1.7e9 + rng.random(1500) * 1e6, rng.integers(3, size=1500)],
}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("stamps", STAMPS)
@pytest.mark.parametrize("name", ["floats", "one float", "binary"])
def test_copies_may_differ_in_one_or_two_identifiers(name, stamps, form):
    rng, rows = np.random.default_rng(1), np.arange(1500) % 500
    first, *others = STAMPS[stamps](rng)
    X = form(np.column_stack([first, ORIGINALS[name][rows], *others]))
    assert_array_equal(copies(X, LABELS[rows]), rows)
    assert_array_equal(copies(X, rng.integers(2, size=1500)), np.arange(1500))


def test_a_few_copied_sentences_are_found_beside_text_identifiers():
    rows = np.r_[:500, :40]
    X = pd.DataFrame({"key": [f"k{i}" for i in range(540)], "note": np.array(SENTENCES)[rows]})
    assert_array_equal(copies(X, LABELS[rows]), rows)


@pytest.mark.parametrize("name", ["two scores", "four levels", "postcodes", "one-hot, dense"])
def test_an_identifier_does_not_make_copies_of_chance_repeats(name):
    X = np.c_[DISCRETE[name], np.arange(5000)]
    assert_array_equal(copies(X), np.arange(5000))


def test_the_many_rows_of_one_site_are_not_copies():
    sites = np.arange(5000) % 40
    X = np.c_[NORMAL[sites], np.random.default_rng(1).normal(size=5000)]
    assert_array_equal(copies(X, LABELS[sites]), np.arange(5000))
