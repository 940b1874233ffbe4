"""Membership inference: testing whether a fitted model was trained on a set of labelled rows.

The null hypothesis is that the rows are new to the model. The model is never refitted.
`has_memorised` runs several one-sided tests, and any one of them is enough.

**Tests of what the model stores.** These find models whose predictions give nothing away. Nearest
neighbours and support vector machines have no peak at a training row. Nor have trees, if the
features are discrete and the rows close by are training rows too.

- `_uses_whole_vocabulary`: the rows use every word or category that a pipeline has learnt.
- `_stores_rows`: too many of the rows are among the stored neighbours or support vectors.
- `_fills_leaves`: the rows fill every leaf of a tree to its size in training.
- `_is_training_kernel`: a precomputed kernel is square and symmetric.

**Tests of its predictions.**

- `_knows_rare_words`: if only one text holds a word, a model that was trained on that text learnt
  the word from it, so the word alone points to the text's label. In new texts, many such words are
  unknown to the model or point to another label.
- `_favours_real_rows`: a paired comparison of each row with perturbed copies of it. A model that
  overfits does better on its training rows than on the points around them, but it cannot favour
  rows that it never saw. `RowPerturber` makes the copies.

`benchmarks/seen_rows.py` measures the rate of false alarms and the power.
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
    class_probabilities,
    innermost_steps,
    last_step_and_features,
    transform,
    unwrap,
)
from sklearn_wuq._utils.schema import Schema, fit_schema
from sklearn_wuq._utils.typing import Estimator, Labels, Table

# The most rows that are tested. The distances between all pairs of them are computed.
MOST_ROWS = 1000
# The fewest rows that are tested. A z-score is at most the root of their number, so fewer could not
# pass `CRITICAL_Z`.
FEWEST_ROWS = 10
# A model rightly favours a new row that equals a training row. So its predictions are not tested if
# a second sample of this size is expected to hold each row more often than this.
MOST_RECURRENCE = 0.25

# The tests of vocabularies and of leaves need every row. Beyond so many, they would cost too much.
MOST_ROWS_READ_IN_FULL = 20_000
# Their significance level: they count only if new rows would pass them less often than this.
LOG_SIGNIFICANCE = np.log(1e-4)
# The number of a booster's trees that are read. Each has too few leaves to prove anything alone.
MOST_BOOSTER_TREES = 30

# The most rare words that the model is asked about. Each costs a prediction.
MOST_WORDS = 2000
# Of the rare words that move the model, more than this share must point to their text's label. In a
# linear model nearly all do on its training texts, and fewer than nine in ten on new ones.
CRITICAL_WORD_SHARE = 0.93
# New texts always bring new words. So if the model knows every rare word, this share is enough.
CRITICAL_WORD_SHARE_IF_ALL_KNOWN = 0.72

# Critical values of the perturbation test, in standard errors: for a finding, for a second one that
# confirms it, and for a finding that nothing confirms. They are high, since several tests are run.
CRITICAL_Z, CONFIRMING_Z, UNCONFIRMED_Z = 3.0, 2.0, 5.0
# A model with at most this error rate is nearly faultless, and a finding then needs confirming.
FEW_ERRORS = 0.05
# Whole numbers are taken for codes if a small step changes the predictions by more than this share
# of what a leap to a random value does.
MOST_ROUGHNESS = 0.7
# A step goes this share of the way to the donor. New rows suffer from a step with the square of its
# length, and training rows in proportion to it, so short steps tell them apart best.
STEP_SHARE = 0.07
# A row's donors are up to this many nearest neighbours, in turn. Further ones lead off the data.
MOST_DONORS = 4
# Crossing takes this share of the cells from the nearest donor. More, or a further donor, leads off
# the data too.
CROSSED_SHARE = 0.25
# A sparse matrix with more columns than this holds words or categories, and is never made dense.
MOST_DENSE_COLUMNS = 1000


@dataclass
class RowPerturber:
    """Makes up rows close to those of a table, which a model has certainly not been trained on.

    Each is made from a real row and a *donor*, which is a near neighbour with the same label. A row
    that is alone in its class stays as it is. There are two kinds of perturbation:

    - *stepping* moves the row's numbers a short way towards the donor's, or away from them;
    - *crossing* replaces some of the row's cells by the donor's.

    Every new cell is one that its column already holds, so dtypes, categories and missing values
    stay as the model knows them.
    """

    X: Table
    schema: Schema
    #: Shape (row, numeric column): the numbers, and their ranks within each column. Steps are taken
    #: in ranks, which makes them independent of units and outliers. A NaN rank takes no step.
    numbers: np.ndarray
    ranks: np.ndarray
    #: Shape (donor, row): each row's donors, and the share of the way that it steps to each.
    donors: np.ndarray
    step_shares: np.ndarray
    #: For each row, whether its nearest donor is at most twice as far as the lower quartile of that
    #: distance. If not, the donor may lie in another mode, with no data between the two.
    has_close_donor: np.ndarray

    @property
    def is_whole(self) -> np.ndarray:
        """For each numeric column, whether it holds only whole numbers."""
        return np.asarray(~(np.floor(self.numbers) < self.numbers).any(axis=0))

    def crossed(self, rng: np.random.RandomState) -> Iterator[Table]:
        """Yield tables in which each row has some random cells of its nearest donor.

        There are as many tables as a row has donors.
        """
        rows = np.arange(len(self.numbers))[:, None]
        for _ in self.donors:
            if _is_wide(self.X):  # All rows take the same columns, which keeps the matrix sparse.
                is_own = rng.rand(self.schema.n_columns) > CROSSED_SHARE
                yield (self.X.multiply(is_own) + self.X[self.donors[0]].multiply(~is_own)).tocsr()
            else:
                is_own = rng.rand(len(rows), self.schema.n_columns) > CROSSED_SHARE
                yield gather_cells(self.X, np.where(is_own, rows, self.donors[0, :, None]))

    def stepped(self, rng: np.random.RandomState) -> Iterator[Table]:
        """Yield two tables for each donor: one stepped towards it, and one stepped away.

        On average, the two opposite steps cancel the slope of the model's prediction, and leave
        only its peaks.
        """
        return (gather_cells(self.X, sources) for sources in self._step_sources(rng))

    def without_whole_steps(self) -> "RowPerturber":
        """Return a perturber whose steps leave the columns of whole numbers as they are."""
        return replace(self, ranks=np.where(self.is_whole, np.nan, self.ranks))

    def steps_and_leaps(self, y: np.ndarray, rng: np.random.RandomState) -> list[Table]:
        """Return three tables, by which `_roughness` tells codes from quantities.

        The first has each column shuffled within each class, so that no model has a peak at its
        rows. The second is the first with small steps in its whole numbers. In the third, the cells
        that those steps changed leap to the value of a random row instead.
        """
        # Each of the three is held as the (row, column) positions of the rows that give its cells.
        shuffled = np.empty((len(y), self.schema.n_columns), dtype=np.intp)
        random_order = np.argsort(y[:, None] + rng.rand(*shuffled.shape), axis=0)
        shuffled[y.argsort(kind="stable")] = random_order

        only_whole = replace(self, ranks=np.where(self.is_whole, self.ranks, np.nan))
        stepped = np.take_along_axis(next(only_whole._step_sources(rng)), shuffled, axis=0)

        columns = self.schema.numeric
        before = np.take_along_axis(self.numbers, shuffled[:, columns], axis=0)
        after = np.take_along_axis(self.numbers, stepped[:, columns], axis=0)
        has_moved = np.abs(after - before) > 0
        random_rows = rng.randint(len(y), size=after.shape)
        leapt = shuffled.copy()
        leapt[:, columns] = np.where(has_moved, random_rows, shuffled[:, columns])
        return [gather_cells(self.X, sources) for sources in (shuffled, stepped, leapt)]

    def _step_sources(self, rng: np.random.RandomState) -> Iterator[np.ndarray]:
        """Yield, for each stepped table, the (row, column) positions of the rows to copy from."""
        rows = np.arange(len(self.numbers))[:, None]
        row_at_rank = np.argsort(self.numbers, axis=0, kind="stable")
        last_rank = (np.isfinite(self.ranks).sum(axis=0) - 1).clip(0)
        for donors, shares in zip(self.donors, self.step_shares, strict=True):
            # The step in ranks is rounded at random, and taken in both directions.
            step = np.nan_to_num(shares[:, None] * (self.ranks[donors] - self.ranks))
            step = np.floor(step + rng.rand(*step.shape))
            ranks = np.nan_to_num([self.ranks + step, self.ranks - step]).round().clip(0, last_rank)
            moved = np.take_along_axis(row_at_rank[None], ranks.astype(int), axis=1)
            # One rank can be a leap, as from a word's weight to zero. Such cells stay.
            lengths = np.abs(np.take_along_axis(self.numbers[None], moved, axis=1) - self.numbers)
            is_short = lengths.max(axis=0) <= np.abs(self.numbers[donors] - self.numbers) / 4
            for direction in moved:
                sources = np.repeat(rows, self.schema.n_columns, axis=1)
                sources[:, self.schema.numeric] = np.where(is_short & (step != 0), direction, rows)
                yield sources


class Predictions(NamedTuple):
    """A model's predictions for several versions of the same labelled rows."""

    #: Shape (table, row): the probability of the row's label, and the largest probability.
    of_label: np.ndarray
    largest: np.ndarray
    #: For each row, the share of the tables in which another label is likelier than its own.
    errors: np.ndarray


def has_memorised(model: Estimator, X: Table, y: Labels, rng: np.random.RandomState) -> bool:
    """Tell whether a fitted classifier shows that it was trained on many of these rows.

    False means only that no sign was found, as for any model that does not overfit.
    """
    y = positions_in(np.asarray(model.classes_), y)  # In all the tests, labels are such positions.
    if np.count_nonzero(y >= 0) < FEWEST_ROWS:
        return False
    # A copy of a row is no further evidence, so distinct rows are tested. A popular row is likely
    # to be among the training rows anyway, so predictions are tested on rows that occur only once.
    _, first, counts = tally_hashes(hash_rows(X, 0))
    distinct = first[_balanced_sample(y[first], rng)]
    singletons = first[counts == 1]
    singletons = singletons[_balanced_sample(y[singletons], rng)]
    if len(distinct) < FEWEST_ROWS:
        return False

    # Whatever warnings the model gives about made-up rows do not concern the user.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        classifiers = list(_classifiers_of_whole_rows(model))
        X_distinct = take_rows(X, distinct)
        if _is_positive(_uses_whole_vocabulary, model, X):
            return True
        for path, classifier in classifiers:
            if _is_positive(_stores_rows, path, classifier, X_distinct):
                return True
            if _is_positive(_fills_leaves, path, classifier, X):
                return True
        if any(_takes_kernel(classifier) for _, classifier in classifiers):
            return _is_training_kernel(X, distinct)

        if len(singletons) < FEWEST_ROWS or _recurrence(counts) > MOST_RECURRENCE:
            return False
        return _is_positive(_test_predictions, model, take_rows(X, singletons), y[singletons], rng)


def _balanced_sample(y: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Return the positions of up to `MOST_ROWS` random rows, taken from each known class in turn.

    That favours rare classes, which are the first to be memorised.
    """
    rows = rng.permutation(np.flatnonzero(y >= 0))
    rows = rows[np.argsort(y[rows], kind="stable")]
    rank_in_class = np.arange(len(rows)) - np.searchsorted(y[rows], y[rows])
    return rows[np.argsort(rank_in_class, kind="stable")[:MOST_ROWS]]


def _classifiers_of_whole_rows(model: Estimator) -> Iterator[tuple[StepPath, Estimator]]:
    """Yield the innermost classifiers of a model, each with the steps that lead to it.

    One that is given only some columns is skipped: it may rightly know those of a new row.
    """
    for path, step in innermost_steps(model):
        if hasattr(step, "classes_") and all(hasattr(each, "transform") for each in path):
            yield path, step


def _is_positive(test: Callable[..., bool], *args: Any) -> bool:
    """Run a test. A model may refuse made-up rows with any error, which counts as no finding."""
    try:
        return test(*args)
    except Exception:
        return False


def _recurrence(counts: np.ndarray) -> float:
    """Estimate how often a second sample would hold a row that this one holds once.

    `counts` says how often each distinct row occurs. With N_r rows that occur r times, this is the
    Good-Turing estimate 2 N_2 / N_1 (Good, 1953). It is capped by the same estimate for rows that
    are held twice. In independent draws those recur at least as often, while rows that were doubled
    by accident do not.
    """
    once, twice, thrice = np.bincount(counts.clip(max=4), minlength=4)[1:4]
    return float(min(2 * twice / once, 3 * (thrice + 1) / max(twice, 1)))


# Tests of what the model stores.


def _uses_whole_vocabulary(model: Estimator, X: Table) -> bool:
    """Tell whether the rows use every word or category that a pipeline learnt, however rare.

    New rows would miss some. Their chance of missing none is estimated by taking each feature's
    number of uses as Poisson, with the number that was observed as its mean.
    """
    preprocessing, _ = unwrap(model)
    if not preprocessing or count_rows(X) > MOST_ROWS_READ_IN_FULL:
        return False
    features = transform(preprocessing, X)
    if not sparse.issparse(features) or sparse.issparse(X):
        return False
    uses = np.bincount(features.nonzero()[1], minlength=features.shape[1])
    return bool(uses.all() and poisson.logsf(0, uses).sum() < LOG_SIGNIFICANCE)


def _stores_rows(path: StepPath, classifier: Estimator, X: Table) -> bool:
    """Tell whether more of the rows are stored neighbours or support vectors than chance explains.

    Rows recur by chance when features are discrete. But however common a new row is, the chance
    that the training set holds it exactly once is at most 1/e, the largest Poisson probability of
    a count of 1. The share of rows that are stored exactly once is compared with that bound, in a
    z-test at 2.5 standard errors.
    """
    if hasattr(classifier, "kneighbors"):
        index, share_stored = classifier, 1.0
    else:
        support_vectors = getattr(classifier, "support_vectors_", [])
        if not (np.prod(np.shape(support_vectors)) and hasattr(classifier, "shape_fit_")):
            return False
        index = NearestNeighbors(algorithm="brute").fit(support_vectors)
        share_stored = index.n_samples_fit_ / classifier.shape_fit_[0]
    if index.n_samples_fit_ < 2:
        return False

    nearest, second = index.kneighbors(transform(path, X), n_neighbors=2)[0].T
    # Distances come with rounding errors, so zero is judged against the usual distance.
    tolerance = 1e-3 * second.mean()
    is_stored_once = (nearest <= tolerance) & (second > tolerance)
    if (second <= tolerance).mean() > 0.02:  # Where rows recur, the stored ones may be the common.
        share_stored = 1.0
    chance = share_stored / math.e
    standard_error = np.sqrt(chance * (1 - chance) / len(nearest))
    return bool(is_stored_once.mean() > chance + 2.5 * standard_error)


def _fills_leaves(path: StepPath, classifier: Estimator, X: Table) -> bool:
    """Tell whether every leaf of the first trees gets at least as many rows as it was grown from.

    The training rows do that, in any order and among other rows. New rows do it only if they are
    many times as numerous, or if the leaves are few. The test is skipped where their chance, with
    a Poisson count for each leaf, is not negligible.
    """
    members: Any = getattr(classifier, "estimators_", [classifier])
    is_booster = isinstance(members, np.ndarray)
    trees = list(members.flat[:MOST_BOOSTER_TREES] if is_booster else members[:1])
    n_rows = count_rows(X)
    has_trees = trees and hasattr(trees[0], "tree_") and hasattr(classifier, "apply")
    if not has_trees or n_rows > MOST_ROWS_READ_IN_FULL:
        return False

    # For each tree, the training rows in each node that is a leaf, and 0 for the other nodes.
    leaf_sizes = [tree.tree_.n_node_samples * (tree.tree_.children_left < 0) for tree in trees]
    n_training_rows = leaf_sizes[0].sum()
    # Later trees repeat leaves, so only their leaves of a new size count as further evidence.
    sizes = np.r_[leaf_sizes[0], np.setdiff1d(np.concatenate(leaf_sizes), leaf_sizes[0])]
    log_chance = poisson.logsf(sizes - 1, n_rows * sizes / n_training_rows).sum()
    if n_rows < n_training_rows or log_chance > LOG_SIGNIFICANCE:
        return False

    # A forest may encode columns for its trees, so the forest itself is asked for the leaves.
    features = transform(path, X)
    askable = trees if is_booster else [classifier]
    leaves = (each.apply(features).reshape(n_rows, -1)[:, 0] for each in askable)
    return all(
        (np.bincount(reached, minlength=len(needed)) >= needed).all()
        for reached, needed in zip(leaves, leaf_sizes, strict=True)
    )


def _takes_kernel(classifier: Estimator) -> bool:
    """Tell whether a classifier's input is a precomputed kernel, or precomputed distances."""
    options = getattr(classifier, "kernel", None), getattr(classifier, "metric", None)
    return "precomputed" in options


def _is_training_kernel(X: Table, rows: np.ndarray) -> bool:
    """Tell from some rows whether a precomputed kernel or distance matrix is square and symmetric.

    Its columns stand for the training rows, so its rows then do too.
    """
    if np.shape(X) != (count_rows(X),) * 2:
        return False
    block = take_rows(X, rows)
    block = (block.tocsr() if sparse.issparse(block) else np.asarray(block, dtype=float))[:, rows]
    return bool(abs(block - block.T).max() < 1e-4 * abs(block).max())


# Tests of the model's predictions: rare words.


def _test_predictions(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Run the tests of rare words where they apply, and then the perturbation test.

    If the rows are no table, or the model refuses perturbed ones, the perturbation test is run on
    the model's last step and that step's features.
    """
    last, features = last_step_and_features(model, X)
    if is_texts(X) and _is_positive(_knows_rare_words, model, X, y, rng):
        return True
    if sparse.issparse(features) and _is_positive(_knows_rare_columns, last, features, y, rng):
        return True
    if is_table(X):
        with suppress(Exception):
            return _favours_real_rows(model, X, y, rng)
    return features is not X and is_table(features) and _favours_real_rows(last, features, y, rng)


def _knows_rare_words(
    model: Estimator, texts: Table, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Tell whether the words that only one text holds point to the label of that text.

    The model is asked about each such word alone, and its answer is compared with that for an
    empty text.
    """
    counter = CountVectorizer()
    rare = _rare_cells(counter.fit_transform(map(str, texts)), y, rng)
    if not rare.nnz:
        return False
    words = counter.get_feature_names_out()[rare.col].tolist()
    # Nonsense words are a control: a model of letters reacts to any word, known or not.
    nonsense = [word[::-1] + word for word in words[:50]]
    answers = class_probabilities(model, ["", *words, *nonsense])
    changes, nonsense_changes = np.split(answers[1:] - answers[0], [len(words)])
    knows_all = _is_moved(changes).mean() > 0.99 and _is_moved(nonsense_changes).mean() < 0.5
    share = CRITICAL_WORD_SHARE_IF_ALL_KNOWN if knows_all else CRITICAL_WORD_SHARE
    return _point_to_labels(changes, y[rare.row], share)


def _knows_rare_columns(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Run the test of `_knows_rare_words` on a sparse matrix, whose columns stand for words."""
    rare = _rare_cells(X, y, rng)
    if not rare.nnz:
        return False
    # The first row is empty, and each of the others holds one rare cell.
    places = np.arange(1, rare.nnz + 1), rare.col
    probes = sparse.csr_matrix((rare.data, places), (rare.nnz + 1, X.shape[1]))
    answers = class_probabilities(model, probes)
    return _point_to_labels(answers[1:] - answers[0], y[rare.row], CRITICAL_WORD_SHARE)


def _rare_cells(X: Table, y: np.ndarray, rng: np.random.RandomState) -> sparse.coo_matrix:
    """Return a sample of the cells that are alone in their column, or none if they prove nothing.

    Where each class has words of its own, rare words point to the label of a new text too. The
    words that exactly two texts share reveal that: the two labels then agree nine times in ten.
    """
    cells = sparse.coo_matrix(X)
    uses = np.bincount(cells.col)[cells.col]
    rare = rng.permutation(np.flatnonzero(uses == 1))[:MOST_WORDS]
    paired = np.flatnonzero(uses == 2)
    pair_labels = y[cells.row[paired[np.argsort(cells.col[paired])]]]
    if (pair_labels[::2] == pair_labels[1::2]).sum() >= 0.9 * len(pair_labels) / 2:
        rare = rare[:0]
    return sparse.coo_matrix((cells.data[rare], (cells.row[rare], cells.col[rare])), X.shape)


def _is_moved(changes: np.ndarray) -> np.ndarray:
    """Tell for each word whether its (word, class) changes in probability exceed rounding noise."""
    return np.asarray(np.abs(changes).max(axis=1) > 1e-9)


def _point_to_labels(changes: np.ndarray, labels: np.ndarray, share: float) -> bool:
    """Tell whether more than this `share` of the words that move the model favour their label.

    It is a z-test of a proportion, at two standard errors. `changes` is (word, class).
    """
    n_in_favour = (changes[np.arange(len(labels)), labels] > 1e-9).sum()
    n_moved = _is_moved(changes).sum()
    return bool(n_in_favour > share * n_moved + 2 * np.sqrt(share * (1 - share) * n_moved))


# Tests of the model's predictions: perturbed rows.


def _favours_real_rows(
    model: Estimator, X: Table, y: np.ndarray, rng: np.random.RandomState
) -> bool:
    """Tell whether the model does clearly better on these rows than on perturbed copies of them."""
    # Few rows get more donors, so that enough copies meet a change in the model's prediction.
    perturber = _fit_perturber(X, y, n_donors=int(np.clip(2400 // len(y), 3, 12)))
    real = _predict(model, [X], y)
    crossed = _predict(model, perturber.crossed(rng), y)
    close = perturber.has_close_donor

    # 1. Smooth models, and any model of categories, show it only far from the row. On crossed rows
    # their errors more than double, and they are less confident.
    excess_errors = crossed.errors - 2 * real.errors
    confidence_falls = _overweight_rises((real.largest - crossed.largest).mean(axis=0), 2)
    if min(_z_score(excess_errors[close]), _z_score(confidence_falls[close])) > CRITICAL_Z:
        return True
    if not perturber.numbers.size:
        return False

    # 2. Models made of trees show it close to the row, even among many new rows. After a small
    # step, the true label's probability falls far more than it rises. No step is small between
    # codes, so if the whole numbers turn out to be codes, the test is repeated without them.
    peak_z = _peak_z_score(real, _predict(model, perturber.stepped(rng), y))
    if peak_z > CRITICAL_Z and _roughness(model, perturber, y, rng) > MOST_ROUGHNESS:
        stepped = _predict(model, perturber.without_whole_steps().stepped(rng), y)
        peak_z = _peak_z_score(real, stepped)

    # 3. A step can also lead into the gap between two classes, which gives a faultless model a peak
    # at new rows. So for such a model, either crossing, which keeps out of the gap, must harm it
    # too; or the peak must be very clear, and the model uncertain of the real rows.
    crossing_falls = (real.of_label - crossed.of_label).mean(axis=0)
    if _z_score(crossing_falls[close]) > CONFIRMING_Z or real.errors.mean() > FEW_ERRORS:
        return peak_z > CRITICAL_Z
    return peak_z > UNCONFIRMED_Z and bool(1 - real.of_label.mean() > FEW_ERRORS)


def _fit_perturber(X: Table, y: np.ndarray, n_donors: int) -> RowPerturber:
    """Find each row's nearest neighbours of the same class, and how far it may step towards them.

    A row has `n_donors` donors, among which its nearest `MOST_DONORS` neighbours recur in turn.
    """
    schema, rows = fit_schema(X), np.arange(len(y))
    # All distances here are squared.
    if _is_wide(X):  # No cell is stepped.
        numbers = ranks = np.empty((len(y), 0))
        distances = euclidean_distances(X.astype(float), squared=True)
    else:
        numbers, codes, texts = schema.read(X)
        ranks = rankdata(numbers, axis=0, nan_policy="omit") - 1
        distances = _squared_rank_distances(ranks, [*codes.T, *map(np.array, texts)])
    np.fill_diagonal(distances, np.inf)
    # The local spacing of the rows is the distance to the third nearest, of any class.
    spacing = np.sort(distances, axis=1)[:, :3].max(axis=1)

    distances[y[:, None] != y] = np.inf
    n_usable = np.isfinite(distances).sum(axis=1).clip(1, MOST_DONORS)
    donors = np.argsort(distances, axis=1)[rows, np.arange(n_donors)[:, None] % n_usable]
    to_donor = distances[rows, donors]
    # Where a class has few rows, a donor is far off, and the step towards it is shortened.
    shortening = np.divide(spacing, to_donor, out=np.ones(to_donor.shape), where=to_donor > spacing)
    lower_quartile = np.sort(to_donor[0])[len(y) // 4]
    return RowPerturber(
        X,
        schema,
        numbers,
        ranks,
        donors=np.where(to_donor < np.inf, donors, rows),
        step_shares=STEP_SHARE * shortening,
        has_close_donor=to_donor[0] <= 2**2 * lower_quartile,
    )


def _is_wide(X: Table) -> bool:
    return sparse.issparse(X) and X.shape[1] > MOST_DENSE_COLUMNS


def _squared_rank_distances(ranks: np.ndarray, categories: list[np.ndarray]) -> np.ndarray:
    """Return the (row, row) squared distances between standardised ranks, plus category mismatches.

    A mismatch adds 2, as two unrelated numbers do on average. A missing number counts as middling.
    """
    is_known = ~np.isnan(ranks)
    centred = np.where(is_known, ranks - (is_known.sum(axis=0) - 1) / 2, 0)
    scaled = centred / centred.std(axis=0).clip(1e-9)
    squares = (scaled**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * scaled @ scaled.T
    for column in categories:
        codes = np.unique(column, return_inverse=True)[1]
        distances += 2 * (codes[:, None] != codes)
    return np.asarray(distances)


def _predict(model: Estimator, tables: Iterable[Table], y: np.ndarray) -> Predictions:
    """Ask the model about each of some tables, whose rows all have the labels `y`."""
    answers = (class_probabilities(model, table) for table in tables)
    pairs = [(proba[np.arange(len(y)), y], proba.max(axis=1)) for proba in answers]
    of_label, largest = np.nan_to_num(np.array(pairs, dtype=float)).swapaxes(0, 1)
    return Predictions(of_label, largest, (of_label < largest).mean(axis=0))


def _overweight_rises(falls: np.ndarray, weight: float) -> np.ndarray:
    """Multiply negative falls by `weight`, so that a slight excess of falls is not significant."""
    return np.where(falls < 0, weight * falls, falls)


def _z_score(differences: np.ndarray) -> float:
    """Return the z-score of a paired test: the sum of differences over the root of their squares.

    The small constant gives differences that are only rounding noise a score of about 0.
    """
    return float(differences.sum() / np.sqrt(differences @ differences + 0.01))


def _peak_z_score(real: Predictions, stepped: Predictions) -> float:
    """Return the z-score for steps lowering the probability of the label.

    It takes the signed roots of the falls, so that a few large ones cannot decide it.
    """
    falls = real.of_label - stepped.of_label
    signed_roots = np.sign(falls) * np.sqrt(np.abs(falls))
    return _z_score(_overweight_rises(signed_roots, 1.5).mean(axis=0))


def _roughness(
    model: Estimator, perturber: RowPerturber, y: np.ndarray, rng: np.random.RandomState
) -> float:
    """Return how much steps in whole numbers change the predictions, as a share of what leaps do.

    It is about 1 for codes, such as tokens, between which no step is small.
    """
    if not perturber.is_whole.any():
        return 0.0
    start, stepped, leapt = _predict(model, perturber.steps_and_leaps(y, rng), y).of_label
    return float(np.abs(stepped - start).sum() / (np.abs(leapt - start).sum() + 1e-9))
