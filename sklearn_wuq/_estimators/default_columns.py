"""What the default model's `TableEncoder` does to single columns: checks, rescaling and encoding.

*Checks* refuse a column that the forest would silently misread, such as dates or amounts held as
text. Their messages name the column and the remedy.

*Rescaling* is an affine map of each numeric column into the range in which scikit-learn's trees,
which work in float32, can tell its values apart. In exact arithmetic it would change no split.

*Target encoding* serves columns with too many levels or words to give each its own feature. A
cross-fitted ridge regression maps a column's sparse features to a few scores for the classes. For
the indicators of a category, a level of n rows gets n / (n + 2) times the difference between its
own class shares and the overall ones.
"""

import math
import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from sklearn_wuq._utils.schema import MOST_MARKERS, Schema
from sklearn_wuq._utils.splitting import random_folds
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import to_number

# Patterns for text that holds a time, an amount or a vector. They recognise only its shape and
# never parse it, because only the user can say whether 01/02 is in January.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = "|".join(
    [
        r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",  # 31/12/2024
        r"\d{4}[-/]\d\d|\d\d?/\d{4}|\d{4}\W?[qw]\d\d?",  # 2024-12, 12/2024, 2024Q4
        rf"(\d\d?[a-z]{{0,2}}\W?)?{_MONTH}\W*\d\w*(\W+\d+)?",  # 31 Dec 2024, Dec 31, 2024
    ]
)
_CLOCK = r"\d\d?:\d\d[\d:.+-]*( ?[a-z]{1,4})?( ?[\d:+-]+)?"
_DAY = r"([a-z]+day|[a-z]{3}|\d+ days?),? "
_TIME = re.compile(rf"({_DAY})?(({_DATE})(,?[ t:]{_CLOCK})?|{_CLOCK})")
_SIGN = r"[$¢-¥\u20a0-\u20c0]"  # Unicode's currency symbols.
# Letters that name no currency count as one only in front of a number with two decimals. In front
# of a whole number they make a code, such as "SKU 1250".
_CURRENCY = (
    rf"[a-z]{{0,2}}{_SIGN}|usd|eur|gbp|jpy|cny|chf|cad|aud|inr|brl|sek|nok|dkk|pln"
    r"|[a-z]{2,3}\.?(?=\s[\d\s,.']+[.,]\d\d$)"
)
_DIGITS = r"(\d{1,3}([\s'\u2019]\d{3})+|\d)[\d,.]*(e[-+]?\d+)?"
_UNIT = rf"\s?([%)]|{_SIGN})|\s[a-z°/]{{1,7}}|[a-z]{{1,3}}"
_AMOUNT = re.compile(rf"[-+<>(]?({_CURRENCY})?\s?-?{_DIGITS}({_UNIT})?")
_VECTOR = re.compile(r"\[[-+\d\s.,e]+\]|\([-+\d\s.,e]+\)")

# A column is centred if its median is more than this many interquartile ranges from zero. Such a
# column would lose 4 of the 24 bits of float32, and timestamps within one hour would lose 20.
FAR_CENTRE = 16
# A column is scaled if its largest absolute value is outside this range. Trees take values less
# than 1e-7 apart for equal, and float32 ends at 3e38, which is about 2**128.
LEAST_MAGNITUDE, MOST_MAGNITUDE = 2.0**-4, 2.0**80
# Quartiles are taken from at most this many rows, since a centre only has to be roughly right.
N_SAMPLED_ROWS = 1000
# A column of integers or times is counted from an origin if fewer steps of float64 than this lie
# between its quartiles. With so few distinct values left, rounding may hide its signal.
FEWEST_STEPS = 2**12

# The most scores that one target encoding gives, so that a problem with many classes does not
# crowd out the other columns' features.
MOST_SCORES = 8
# The ridge penalty. A level starts as if it had this many rows with the overall class shares, so
# that a pure level of one row scores lower than a pure level of fifty.
PRIOR_ROWS = 2.0


@stored
@dataclass
class Rescaling:
    """The affine map (value - offset) * factor for each numeric column, with a cast to float32."""

    #: For each column. Most have the offset 0 and the factor 1.
    offsets: np.ndarray
    factors: np.ndarray
    #: New values are clipped to plus or minus this, since trees refuse infinity.
    limit: float
    #: Trees take no NaN in sparse rows. So after a fit on those, NaN becomes this value of its
    #: column, which lies below all the values seen in `fit`. It is None after a fit on dense rows.
    fills: np.ndarray | None

    def apply(self, values: Table) -> Table:
        """Return the (row, column) values, dense or CSR, rescaled and clipped in float32."""
        values = _shift(values, self.offsets)
        if sparse.issparse(values) and self.fills is None and np.isnan(values.data).any():
            values = values.toarray()  # The trees know where NaN goes, but only in dense rows.

        # `columns` indexes an array by column so that it lines up with `cells`.
        cells, columns = (values.data, values.indices) if sparse.issparse(values) else (values, ...)
        with np.errstate(over="ignore"):
            if (self.factors != 1).any():
                cells = cells * self.factors[columns]
            cells = cells.astype(np.float32).clip(-self.limit, self.limit)
        cells = cells.astype(np.float32, copy=False)
        if self.fills is not None:
            np.copyto(cells, self.fills[columns], where=np.isnan(cells))
        if not sparse.issparse(values):
            return cells
        # Trees take 32-bit indices only.
        indices, starts = values.indices.astype(np.int32), values.indptr.astype(np.int32)
        return type(values)((cells, indices, starts), shape=values.shape)


# Checks.


def check_markers(schema: Schema) -> None:
    """Refuse a numeric column with too many distinct texts for all of them to mean "missing"."""
    for position, markers in schema.markers.items():
        if len(markers) > MOST_MARKERS:
            raise ValueError(
                f"The {schema.name(position)} mixes numbers with text, such as {markers[:3]}. "
                "Convert it to numbers, with NaN for missing values, or give it a categorical "
                "dtype in a data frame."
            )


def check_finite(schema: Schema, values: Table) -> None:
    """Refuse infinity among the (row, numeric column) values, which may be a CSR matrix."""
    is_infinite = np.isinf(values.data if sparse.issparse(values) else values)
    if is_infinite.any():
        places = (
            values.indices[is_infinite] if sparse.issparse(values) else is_infinite.nonzero()[1]
        )
        raise ValueError(
            f"The {schema.name(schema.numeric[places.min()])} holds infinity (inf). Replace it "
            "with NaN, which is read as missing, or with a large number."
        )


def check_text(name: str, values: list[str], *, recurs: bool) -> None:
    """Refuse a column of text whose values are really times, amounts or vectors.

    As categories, they would lose their order. The column is refused if more than 30% of up to 200
    of its `values` match one pattern. `recurs` says whether its values recur across rows.
    """
    values = values[:: 1 + len(values) // 200]
    # Digits alone may be identifiers, and never count against the column.
    sample = [value for value in values if not value.isdigit()]
    times = [value for value in sample if _TIME.fullmatch(value.strip().lower())]
    # Plain numbers that recur among other text are codes, such as those of diagnoses.
    amounts = [
        value
        for value in sample
        if _AMOUNT.fullmatch(value.strip().lower()) and (not recurs or np.isnan(to_number(value)))
    ]
    vectors = [value for value in sample if _VECTOR.fullmatch(value)]
    for matches, kind, remedy in [
        (vectors, "lists of numbers", "numpy.stack, which gives each number a column"),
        (times, "dates or times as text", "pandas.to_datetime or pandas.to_timedelta"),
        (
            amounts,
            "numbers as text",
            "pandas.to_numeric, once the units and other text are removed",
        ),
    ]:
        if len(matches) > 0.3 * len(values):
            raise ValueError(
                f"The {name} holds {kind}, such as {matches[0][:40]!r}, which the default model "
                f"cannot put in order. Convert it, for example with {remedy}. If its values are "
                "only names, give it a categorical dtype in a data frame, or drop it."
            )


# Rescaling.


def find_origins(values: Table, is_time: np.ndarray) -> list[tuple[int, int]]:
    """Find the columns of integers or times whose differences float64 would blur.

    Return the index of each among the (row, column) `values`, with its median. The encoder
    subtracts that origin from the original cells exactly, before it converts them to floats.
    """
    if sparse.issparse(values):
        return []
    centres = _far_centres(_spaced_rows(values), 2**52 / FEWEST_STEPS)
    # Times have fractions of a second at any size, but integers are exact up to 2**53.
    places = np.flatnonzero(np.abs(centres) >= np.where(is_time, 1, 2.0**53))
    return [(place, int(centres[place])) for place in places.tolist()]


def fit_rescaling(values: Table) -> Rescaling:
    """Centre the columns that are far from zero, and scale the very small and the very large."""
    # Centre. Of sparse rows, only the columns that are mostly filled can be: shifting the others
    # would fill them in.
    offsets = np.zeros(values.shape[1])
    shiftable = np.arange(values.shape[1])
    sample = _spaced_rows(values)
    if sparse.issparse(values):
        shiftable = np.flatnonzero(np.bincount(sample.indices) > sample.shape[0] / 2)
        sample = sample[:, shiftable].toarray()
    offsets[shiftable] = _far_centres(sample)

    # Scale by a power of two, which loses no digits, so that the largest value is about 1.
    largest = _largest_magnitudes(_shift(values, offsets))
    is_in_range = (largest == 0) | ((largest >= LEAST_MAGNITUDE) & (largest <= MOST_MAGNITUDE))
    exponents = np.where(is_in_range, 0, -np.frexp(largest)[1].clip(-1000, 1000))
    factors = np.ldexp(1.0, exponents)

    fills = -4 * largest * factors - 1 if sparse.issparse(values) else None
    return Rescaling(offsets, factors, MOST_MAGNITUDE * 2**10, fills)


def _spaced_rows(values: Table) -> Table:
    """Return at most `N_SAMPLED_ROWS` evenly spaced rows."""
    return values[:: math.ceil(values.shape[0] / N_SAMPLED_ROWS)]


def _far_centres(sample: np.ndarray, far: float = FAR_CENTRE) -> np.ndarray:
    """Return each column's median if it is over `far` interquartile ranges from zero, or else 0."""
    ordered = np.sort(sample.astype(np.float64), axis=0)
    # NaN sorts to the end, so the quartiles are taken up to the last number of each column.
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    lower, median, upper = np.take_along_axis(ordered, last * np.c_[[1, 2, 3]] // 4, axis=0)
    return np.where(np.abs(median) / far > upper - lower, median, 0)


def _shift(values: Table, offsets: np.ndarray) -> Table:
    """Subtract an offset from each column. A sparse matrix stays sparse."""
    if not offsets.any():
        return values
    if not sparse.issparse(values):
        return values - offsets
    return values - type(values)(np.ones((values.shape[0], 1))) @ type(values)(offsets[None])


def _largest_magnitudes(values: Table) -> np.ndarray:
    """Return each column's largest absolute value, leaving out NaN."""
    largest = np.zeros(values.shape[1])
    if sparse.issparse(values):
        np.fmax.at(largest, values.indices, np.abs(values.data.astype(np.float64)))
        return largest
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return np.asarray(np.fmax(largest, np.fmax(-low.astype(np.float64), high)))


# Target encoding.


def fit_target_encodings(
    columns: list[Table],
    y: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray,
    rng: np.random.RandomState,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Fit a target encoding for each of `columns`, which are sparse (row, feature) matrices.

    Return for each one its (feature, score) coefficients for new rows, and the cross-fitted
    (row, score) values of these rows. Rows with the same value in `clusters` share a fold.
    """
    # The regression's target is a code for each class: one-hot, or a single column for two classes.
    # Beyond MOST_SCORES it is a random projection, which keeps many classes apart in few columns.
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) > MOST_SCORES:
        class_codes = rng.normal(size=(len(classes), MOST_SCORES))
    else:
        class_codes = np.eye(len(classes))[:, -1:] if len(classes) == 2 else np.eye(len(classes))
    targets = class_codes[labels] - np.average(class_codes[labels], axis=0, weights=weights)
    weights = weights / weights[weights > 0].mean()  # The penalty is in units of an average row.
    folds = random_folds(clusters, rng)
    return [_cross_fit_ridge(features, targets, weights, folds) for features in columns]


def _cross_fit_ridge(
    features: Table, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the folds' ridge coefficients, and each row's out-of-fold prediction."""
    coefficients = np.zeros((features.shape[1], targets.shape[1]))
    scores = np.zeros_like(targets)
    distinct_folds = np.unique(folds)
    ridge = Ridge(PRIOR_ROWS, fit_intercept=False, solver="lsqr", tol=1e-6, max_iter=100)
    for fold in distinct_folds:
        is_test = folds == fold
        is_train = ~is_test & (weights > 0)
        if is_train.any():
            ridge.fit(features[is_train], targets[is_train], weights[is_train])
            fold_coefficients = ridge.coef_.T.reshape(coefficients.shape)
            scores[is_test] = features[is_test] @ fold_coefficients
            coefficients += fold_coefficients / len(distinct_folds)
    return coefficients.astype(np.float32), scores
