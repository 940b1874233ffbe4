"""Made-up rows close to real ones, which a model has certainly not been trained on.

Each is made from a real row and a donor, a near neighbour with the same label. Every cell is one
that its column already holds, so dtypes, categories and missing values stay as the model knows
them.

Finding out whether a fitted model was trained on some labelled rows, by asking it.

A model that overfits serves its training rows better than the points around them. It cannot favour
rows that it never saw. So its answers for the real rows are compared with its answers for made-up
rows close by. The model is never refitted.

`benchmarks/seen_rows.py` measures the false alarms and the power.

Checking rows against what a model keeps of its own, where its answers do not give them away.

Nearest neighbours and support vector machines have no peak at a training row. Nor have trees, when
features are discrete and the rows close by are training rows too.

Asking a model of texts about the words that only one of the given texts holds.

A model that was trained on that text learnt the word from it, so the word alone points to the
text's label. In new texts, many such words are unknown to the model or point to another label.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import poisson, rankdata
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from sklearn_wuq._utils.containers import count_rows, is_table, is_texts, take_rows
from sklearn_wuq._utils.editing import gather_cells
from sklearn_wuq._utils.hashing import hash_rows, tally_hashes
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import (
    StepPath,
    innermost_steps,
    last_step_and_features,
    probabilities,
    transform,
    unwrap,
)
from sklearn_wuq._utils.schema import Schema, fit_schema
from sklearn_wuq._utils.typing import Estimator, Labels, Table

# A step is this share of the way to the donor. New rows suffer from a step with the square of its
# length, and training rows in proportion to it, so short steps tell them apart best.
STEP = 0.07
# Donors are this many nearest neighbours, in turn. Further ones lead off the data.
MOST_DONORS = 4
# Crossing takes this share of the cells from the nearest donor. More, or a further donor, leads
# off the data too.
CROSSED_SHARE = 0.25
# A sparse matrix with more columns than this holds words or categories, and is never made dense.
MOST_DENSE_COLUMNS = 1000

MOST_ROWS = 1000
# With fewer rows than this, no evidence could reach the bar.
FEWEST_ROWS = 10
# In standard errors: the bar for a sign, for what confirms it, and for one that stands alone.
BAR, CONFIRMING_BAR, LONE_BAR = 3.0, 2.0, 5.0
# A model counts as all but faultless if it errs on a smaller share of the rows than this.
FEW_ERRORS = 0.05
# A model rightly favours a new row that equals a training row. So made-up rows show nothing if a
# second sample of this size is expected to hold each row more often than this.
MOST_RECURRENCE = 0.25
# Whole numbers are taken for codes if a small step does this much of what a leap does.
MOST_ROUGHNESS = 0.7

# This bounds the cost of the checks that need every row.
MOST_ROWS_READ_IN_FULL = 20_000
# Such a check counts only if new rows would pass it less often than this.
LOG_CHANCE = np.log(1e-4)
# A booster's trees have too few leaves to prove anything alone, so this many are read.
MOST_STAGES = 30

MOST_WORDS = 2000
# The share of rare words, among those that move the model, that point to their text's label. In a
# linear model nearly all do on its training texts, and fewer than nine in ten on new ones.
TELLING_SHARE = 0.93
# New texts always bring new words. So if the model knows every one, a lower share is enough.
TELLING_SHARE_IF_ALL_KNOWN = 0.72


@dataclass
class NearbyRows:
    """Makes rows near those of a table. A row that is alone in its class stays as it is."""

    X: Table
    schema: Schema
    #: The numeric columns, and their ranks, which make steps independent of units and outliers.
    numbers: np.ndarray
    ranks: np.ndarray
    #: Shape (donor, row): each row's donors, and the share of the way that it steps to them.
    donors: np.ndarray
    steps: np.ndarray
    #: The rows whose nearest donor is at most twice as far as the lower quartile. That of any
    #: other row may lie in another cluster, with no data between the two.
    is_close: np.ndarray

    @property
    def is_whole(self) -> np.ndarray:
        """Which numeric columns hold only whole numbers."""
        return np.asarray(~(np.floor(self.numbers) < self.numbers).any(axis=0))

    def without_whole_steps(self) -> "NearbyRows":
        """Return the same, but that steps leave the columns of whole numbers as they are."""
        return replace(self, ranks=np.where(self.is_whole, np.nan, self.ranks))

    def stepped(self, rng: np.random.RandomState) -> Iterator[Any]:
        """Yield, for each donor, the table with its numbers moved a little to it and from it.

        The two opposite steps cancel the slope of the model's answer, and leave its peaks.
        """
        return (gather_cells(self.X, index) for index in self._step_sources(rng))

    def steps_and_leaps(self, y: np.ndarray, rng: np.random.RandomState) -> list[Any]:
        """Return made-up rows, then with steps in their whole numbers, then with leaps in those.

        Each cell comes from a random row of the class, so that no model has a peak there.
        """
        start = np.empty((len(y), self.schema.n_columns), dtype=np.intp)
        start[y.argsort(kind="stable")] = np.argsort(y[:, None] + rng.rand(*start.shape), axis=0)
        whole = replace(self, ranks=np.where(self.is_whole, self.ranks, np.nan))
        stepped = np.take_along_axis(next(whole._step_sources(rng)), start, axis=0)
        columns = self.schema.numeric
        before, after = (
            np.take_along_axis(self.numbers, i[:, columns], 0) for i in (start, stepped)
        )
        leapt = start.copy()
        has_moved = np.abs(after - before) > 0
        leapt[:, columns] = np.where(
            has_moved, rng.randint(len(y), size=after.shape), start[:, columns]
        )
        return [gather_cells(self.X, index) for index in (start, stepped, leapt)]

    def _step_sources(self, rng: np.random.RandomState) -> Iterator[np.ndarray]:
        """Yield, for each step, the row from which each cell takes its value."""
        rows = np.arange(len(self.numbers))[:, None]
        order = np.argsort(self.numbers, axis=0, kind="stable")
        last = (np.isfinite(self.ranks).sum(axis=0) - 1).clip(0)
        for donors, shares in zip(self.donors, self.steps, strict=True):
            step = np.nan_to_num(shares[:, None] * (self.ranks[donors] - self.ranks))
            step = np.floor(step + rng.rand(*step.shape))
            ranks = np.nan_to_num([self.ranks + step, self.ranks - step]).round().clip(0, last)
            moved = np.take_along_axis(order[None], ranks.astype(int), axis=1)
            # One rank can be a leap, as from a word's weight to zero. Such cells stay.
            lengths = np.abs(np.take_along_axis(self.numbers[None], moved, axis=1) - self.numbers)
            is_short = lengths.max(axis=0) <= np.abs(self.numbers[donors] - self.numbers) / 4
            for cells in moved:
                index = np.repeat(rows, self.schema.n_columns, axis=1)
                index[:, self.schema.numeric] = np.where(is_short & (step != 0), cells, rows)
                yield index

    def crossed(self, rng: np.random.RandomState) -> Iterator[Any]:
        """Yield tables in which each row has some random cells of its nearest donor."""
        rows = np.arange(len(self.numbers))[:, None]
        for _ in self.donors:
            if _is_wide(self.X):  # All rows take the same columns.
                is_own = rng.rand(self.schema.n_columns) > CROSSED_SHARE
                yield (self.X.multiply(is_own) + self.X[self.donors[0]].multiply(~is_own)).tocsr()
            else:
                is_own = rng.rand(len(rows), self.schema.n_columns) > CROSSED_SHARE
                yield gather_cells(self.X, np.where(is_own, rows, self.donors[0, :, None]))


def find_nearby(X: Table, y: np.ndarray, n_donors: int) -> NearbyRows:
    """Give each row so many donors."""
    schema, rows = fit_schema(X), np.arange(len(y))
    if _is_wide(X):  # No cell is stepped.
        numbers = ranks = np.empty((len(y), 0))
        distances = euclidean_distances(X.astype(float), squared=True)
    else:
        numbers, codes, texts = schema.read(X)
        ranks = rankdata(numbers, axis=0, nan_policy="omit") - 1
        distances = _distances(ranks, [*codes.T, *map(np.array, texts)])
    np.fill_diagonal(distances, np.inf)
    spacing = np.sort(distances, axis=1)[:, :3].max(axis=1)
    distances[y[:, None] != y] = np.inf
    n_usable = np.isfinite(distances).sum(axis=1).clip(1, MOST_DONORS)
    donors = np.argsort(distances, axis=1)[rows, np.arange(n_donors)[:, None] % n_usable]
    far = distances[rows, donors]
    # Where a class has few rows, a donor is far off, and the step to it is shortened.
    steps = STEP * np.divide(spacing, far, out=np.ones(far.shape), where=far > spacing)
    is_close = far[0] <= 2**2 * np.sort(far[0])[len(y) // 4]
    return NearbyRows(
        X, schema, numbers, ranks, np.where(far < np.inf, donors, rows), steps, is_close
    )


def _is_wide(X: Table) -> bool:
    return sparse.issparse(X) and X.shape[1] > MOST_DENSE_COLUMNS


def _distances(ranks: np.ndarray, categories: list[np.ndarray]) -> np.ndarray:
    """Return squared distances, in which another category counts as much as an unrelated number."""
    is_known = ~np.isnan(ranks)
    centred = np.where(is_known, ranks - (is_known.sum(axis=0) - 1) / 2, 0)
    scaled = centred / centred.std(axis=0).clip(1e-9)
    squares = (scaled**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * scaled @ scaled.T
    for column in categories:
        codes = np.unique(column, return_inverse=True)[1]
        distances += 2 * (codes[:, None] != codes)
    return np.asarray(distances)


def has_memorised(model: Estimator, X: Table, y: Labels, rng: np.random.RandomState) -> bool:
    """Tell whether a fitted classifier shows that it was trained on many of these rows.

    False means that no sign was found, as for any model that does not overfit.
    """
    y = positions_in(np.asarray(model.classes_), y)
    if np.count_nonzero(y >= 0) < FEWEST_ROWS:
        return False
    _, first, counts = tally_hashes(hash_rows(X, 0))
    # A copy of a row is no further evidence, and a popular row is likely among the training rows.
    distinct, single = (
        rows[_balanced_sample(y[rows], rng)] for rows in (first, first[counts == 1])
    )
    if len(distinct) < FEWEST_ROWS:
        return False
    # Whatever the model has to say about made-up rows does not concern the user.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        inner, some = list(_classifiers_of_whole_rows(model)), take_rows(X, distinct)
        if _shows(fills_vocabulary, model, X) or any(
            _shows(keeps_rows, *each, some) or _shows(fills_leaves, *each, X) for each in inner
        ):
            return True
        if any(_takes_pairs(part) for _, part in inner):
            return is_own_kernel(X, distinct)
        if len(single) < FEWEST_ROWS or _recurrence(counts) > MOST_RECURRENCE:
            return False
        return _shows(_prefers_real_rows, model, take_rows(X, single), y[single], rng)


def _classifiers_of_whole_rows(model: Estimator) -> Iterator[tuple[StepPath, Any]]:
    """A step that is given only some columns may rightly know those of a new row."""
    for path, step in innermost_steps(model):
        if hasattr(step, "classes_") and all(hasattr(each, "transform") for each in path):
            yield path, step


def _shows(sign: Callable[..., bool], *args: Any) -> bool:
    """Look for a sign. A model may refuse made-up rows, with an error of any class."""
    try:
        return sign(*args)
    except Exception:
        return False


def _takes_pairs(last: Estimator) -> bool:
    return "precomputed" in (getattr(last, "kernel", None), getattr(last, "metric", None))


def _recurrence(counts: np.ndarray) -> float:
    """Estimate how often a second sample would hold a row that this one holds once (Good, 1953).

    In independent draws, a row that is held twice recurs at least as often. Rows that were doubled
    by accident do not.
    """
    once, twice, thrice = np.bincount(counts.clip(max=4), minlength=4)[1:4]
    return float(min(2 * twice / once, 3 * (thrice + 1) / max(twice, 1)))


def _prefers_real_rows(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Ask the model about made-up rows or, if it takes none, its last step about features."""
    last, features = last_step_and_features(model, X)
    if is_texts(X) and _shows(knows_rare_words, model, X, y, rng):
        return True
    if sparse.issparse(features) and _shows(knows_rare_columns, last, features, y, rng):
        return True
    if is_table(X):
        with suppress(Exception):
            return _favours_rows(model, X, y, rng)
    return features is not X and is_table(features) and _favours_rows(last, features, y, rng)


def _balanced_sample(y: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Take rows from each known class in turn, since a rare class is the first to be memorised."""
    rows = rng.permutation(np.flatnonzero(y >= 0))
    rows = rows[np.argsort(y[rows], kind="stable")]
    turn = np.arange(len(rows)) - np.searchsorted(y[rows], y[rows])
    return rows[np.argsort(turn, kind="stable")[:MOST_ROWS]]


def _favours_rows(model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState) -> bool:
    """Tell whether the model does clearly better on these rows than on made-up ones close by."""
    # Few rows get more donors, so that enough of them meet a change in the model's answer.
    nearby = find_nearby(X, y, int(np.clip(2400 // len(y), 3, 12)))
    real, crossed, close = _ask(model, [X], y), _ask(model, nearby.crossed(rng), y), nearby.is_close

    # Smooth models, and any model of categories, show it only far from the row: their errors more
    # than double, and they are less sure.
    excess, doubt = crossed.errors - 2 * real.errors, (real.top - crossed.top).mean(axis=0)
    if min(_z_score(excess[close]), _z_score(_net_fall(doubt, 2)[close])) > BAR:
        return True
    if not nearby.numbers.size:
        return False

    # Models made of trees show it close to the row, even among many new rows: after a small step,
    # the true label's probability falls far more than it rises.
    peak = _peak(real, _ask(model, nearby.stepped(rng), y))
    if peak > BAR and _roughness(model, nearby, y, rng) > MOST_ROUGHNESS:
        peak = _peak(real, _ask(model, nearby.without_whole_steps().stepped(rng), y))
    # A step can also lead into the gap between two classes, and so accuse a faultless model. Then
    # crossing, which keeps out of the gap, must harm it too; or the peak be high, and it in doubt.
    is_harmed = _z_score((real.own - crossed.own).mean(axis=0)[close]) > CONFIRMING_BAR
    if is_harmed or real.errors.mean() > FEW_ERRORS:
        return peak > BAR
    return peak > LONE_BAR and bool(1 - real.own.mean() > FEW_ERRORS)


class _Answers(NamedTuple):
    own: np.ndarray
    """Shape (n_tables, n_rows): the probability of the row's label."""
    top: np.ndarray
    """Shape (n_tables, n_rows): the largest probability."""
    errors: np.ndarray
    """Shape (n_rows,): the share of tables in which another label is likelier."""


def _ask(model: Estimator, tables: Iterable[Any], y: np.ndarray) -> _Answers:
    answers = (probabilities(model, table) for table in tables)
    pairs = [(proba[np.arange(len(y)), y], proba.max(axis=1)) for proba in answers]
    own, top = np.nan_to_num(np.array(pairs, dtype=float)).swapaxes(0, 1)
    return _Answers(own, top, (own < top).mean(axis=0))


def _peak(real: _Answers, stepped: _Answers) -> float:
    """Return how clearly steps lower the label's probability. Roots keep few rows from ruling."""
    falls = real.own - stepped.own
    return _z_score(_net_fall(np.sign(falls) * np.sqrt(np.abs(falls)), 1.5).mean(axis=0))


def _roughness(
    model: Estimator, nearby: NearbyRows, y: np.ndarray, rng: np.random.RandomState
) -> float:
    """Return how much steps in whole numbers change the answers, as a share of what leaps do.

    It is about 1 for codes, such as tokens, between which no step is small.
    """
    if not nearby.is_whole.any():
        return 0.0
    start, stepped, leapt = _ask(model, nearby.steps_and_leaps(y, rng), y).own
    return float(np.abs(stepped - start).sum() / (np.abs(leapt - start).sum() + 1e-9))


def _net_fall(falls: np.ndarray, weight: float) -> np.ndarray:
    """Count rises `weight` times, so that a slight excess of falls never becomes significant."""
    return np.where(falls < 0, weight * falls, falls)


def _z_score(values: np.ndarray) -> float:
    """Return how many standard errors the mean lies above zero. Rounding noise gives about 0."""
    return float(values.sum() / np.sqrt(values @ values + 0.01))


def keeps_rows(path: StepPath, last: Estimator, X: Table) -> bool:
    """Tell whether a model keeps more of these rows than chance explains.

    Rows recur by chance when features are discrete. But however common a new row is, the chance
    that the training set holds it exactly once is at most 1/e, the peak of Poisson's law at 1.
    """
    if hasattr(last, "kneighbors"):
        index, share_kept = last, 1.0
    elif np.prod(np.shape(getattr(last, "support_vectors_", []))) and hasattr(last, "shape_fit_"):
        index = NearestNeighbors(algorithm="brute").fit(last.support_vectors_)
        share_kept = index.n_samples_fit_ / last.shape_fit_[0]
    else:
        return False
    if index.n_samples_fit_ < 2:
        return False
    nearest, second = index.kneighbors(transform(path, X), n_neighbors=2)[0].T
    # Distances come with rounding errors, so zero is judged against the usual distance.
    zero = 1e-3 * second.mean()
    is_kept_once = (nearest <= zero) & (second > zero)
    if (second <= zero).mean() > 0.02:  # Where rows recur, the kept ones may be the common ones.
        share_kept = 1.0
    n_rows, chance = len(nearest), share_kept / math.e
    return bool(is_kept_once.mean() > chance + 2.5 * np.sqrt(chance * (1 - chance) / n_rows))


def fills_leaves(path: StepPath, last: Estimator, X: Table) -> bool:
    """Tell whether the rows bring every leaf of the first trees as many as it was grown from.

    The training rows do, in any order and among others. New rows do only if they are many times as
    numerous or the leaves are few, and then it counts for nothing.
    """
    members: Any = getattr(last, "estimators_", [last])
    is_booster = isinstance(members, np.ndarray)
    trees = list(members.flat[:MOST_STAGES] if is_booster else members[:1])
    n_rows = count_rows(X)
    if (
        not (trees and hasattr(trees[0], "tree_") and hasattr(last, "apply"))
        or n_rows > MOST_ROWS_READ_IN_FULL
    ):
        return False
    grown = [tree.tree_.n_node_samples * (tree.tree_.children_left < 0) for tree in trees]
    # Later trees repeat leaves, so they add only those of a new size.
    sizes = np.r_[grown[0], np.setdiff1d(np.concatenate(grown), grown[0])]
    log_chance = poisson.logsf(sizes - 1, n_rows * sizes / grown[0].sum()).sum()
    if n_rows < grown[0].sum() or log_chance > LOG_CHANCE:
        return False
    features = transform(path, X)
    # A forest may encode columns for its trees, so it is asked itself.
    leaves = (
        m.apply(features).reshape(n_rows, -1)[:, 0] for m in (trees if is_booster else [last])
    )
    return all(
        (np.bincount(found, minlength=len(needed)) >= needed).all()
        for found, needed in zip(leaves, grown, strict=True)
    )


def is_own_kernel(X: Table, rows: np.ndarray) -> bool:
    """Tell from some rows whether a precomputed kernel or distances are square and symmetric.

    The columns stand for the training rows, so the rows then do too.
    """
    if np.shape(X) != (count_rows(X),) * 2:
        return False
    block = take_rows(X, rows)
    block = (block.tocsr() if sparse.issparse(block) else np.asarray(block, dtype=float))[:, rows]
    return bool(abs(block - block.T).max() < 1e-4 * abs(block).max())


def fills_vocabulary(model: Estimator, X: Table) -> bool:
    """Tell whether the rows use every word or category that a pipeline learnt, however rare."""
    preprocessing, _ = unwrap(model)
    if not preprocessing or count_rows(X) > MOST_ROWS_READ_IN_FULL:
        return False
    features = transform(preprocessing, X)
    if not sparse.issparse(features) or sparse.issparse(X):
        return False
    uses = np.bincount(features.nonzero()[1], minlength=features.shape[1])
    return bool(uses.all() and poisson.logsf(0, uses).sum() < LOG_CHANCE)


def knows_rare_words(
    model: Estimator, texts: Any, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Tell whether the rare words of these texts give away their labels, `y` being columns."""
    counter = CountVectorizer()
    rare = _rare_cells(counter.fit_transform(map(str, texts)), y, rng)
    if not rare.nnz:
        return False
    words = counter.get_feature_names_out()[rare.col].tolist()
    nonsense = [word[::-1] + word for word in words[:50]]
    answers = probabilities(model, ["", *words, *nonsense])
    changes, nonsense_changes = np.split(answers[1:] - answers[0], [len(words)])
    # A model of letters, not words, reacts to anything.
    knows_all = _is_moved(changes).mean() > 0.99 and _is_moved(nonsense_changes).mean() < 0.5
    share = TELLING_SHARE_IF_ALL_KNOWN if knows_all else TELLING_SHARE
    return _point_to_labels(changes, y[rare.row], share)


def knows_rare_columns(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Do the same for a sparse matrix, whose words are its columns."""
    rare = _rare_cells(X, y, rng)
    if not rare.nnz:
        return False
    places = np.arange(1, rare.nnz + 1), rare.col
    answers = probabilities(
        model, sparse.csr_matrix((rare.data, places), (rare.nnz + 1, X.shape[1]))
    )
    return _point_to_labels(answers[1:] - answers[0], y[rare.row], TELLING_SHARE)


def _rare_cells(X: Table, y: np.ndarray, rng: np.random.RandomState) -> Any:
    """Return cells that are alone in their column, or none if they could prove nothing."""
    cells = sparse.coo_matrix(X)
    uses = np.bincount(cells.col)[cells.col]
    rare = rng.permutation(np.flatnonzero(uses == 1))[:MOST_WORDS]
    # Where each class has words of its own, they point to the label of a new text too. The words
    # that two texts share show it: their labels then agree nine times in ten, or more.
    twice = np.flatnonzero(uses == 2)
    labels = y[cells.row[twice[np.argsort(cells.col[twice])]]]
    if (labels[::2] == labels[1::2]).sum() >= 0.9 * len(labels) / 2:
        rare = rare[:0]
    return sparse.coo_matrix((cells.data[rare], (cells.row[rare], cells.col[rare])), X.shape)


def _is_moved(changes: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(changes).max(axis=1) > 1e-9)


def _point_to_labels(changes: np.ndarray, labels: np.ndarray, share: float) -> bool:
    """Tell whether, by two standard errors, more than this share of changes favour the label."""
    n_for, n_moved = (
        (changes[np.arange(len(labels)), labels] > 1e-9).sum(),
        _is_moved(changes).sum(),
    )
    return bool(n_for > share * n_moved + 2 * np.sqrt(share * (1 - share) * n_moved))
