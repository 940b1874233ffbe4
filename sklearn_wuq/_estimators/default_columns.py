"""Refusing, by name, the columns that the default model would otherwise misread.

Moving numbers into the range where scikit-learn's trees can tell them apart.

Target encoding for columns with too many levels or words to give each its own feature.

A ridge regression maps a column's sparse features to a few scores for the classes. For the
indicators of a category, the scores are its levels' class shares, shrunk towards the overall ones.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from sklearn_wuq._utils.schema import MOST_MARKERS, Schema
from sklearn_wuq._utils.splitting import random_folds
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq._utils.values import to_number

# These only recognise a shape. Whether 01/02 is in January is for the user to say.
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
# Other letters in front of a whole number make a code, such as "SKU 1250".
_CURRENCY = (
    rf"[a-z]{{0,2}}{_SIGN}|usd|eur|gbp|jpy|cny|chf|cad|aud|inr|brl|sek|nok|dkk|pln"
    r"|[a-z]{2,3}\.?(?=\s[\d\s,.']+[.,]\d\d$)"
)
_DIGITS = r"(\d{1,3}([\s'\u2019]\d{3})+|\d)[\d,.]*(e[-+]?\d+)?"
_UNIT = rf"\s?([%)]|{_SIGN})|\s[a-z°/]{{1,7}}|[a-z]{{1,3}}"
_AMOUNT = re.compile(rf"[-+<>(]?({_CURRENCY})?\s?-?{_DIGITS}({_UNIT})?")
_VECTOR = re.compile(r"\[[-+\d\s.,e]+\]|\([-+\d\s.,e]+\)")

# Trees work in float32, which has 24 bits. A column whose centre is this many spreads from zero
# would lose 4 of them; timestamps within one hour lose 20.
FAR = 16
# Trees take values less than 1e-7 apart for equal, and float32 ends at 3e38.
SMALL, LARGE = 2.0**-4, 2.0**80
N_SAMPLED = 1000
# With fewer steps of float64 than this between a column's quartiles, rounding may hide its signal.
FEWEST_STEPS = 2**12

# The number of scores for a column does not grow past this with the number of classes.
MOST_SCORES = 8
# A level starts as if it had this many rows with the overall class shares, so that a pure level of
# one row scores lower than a pure level of fifty.
PRIOR_ROWS = 2.0


def check_text(name: str, values: list[str], *, recurs: bool) -> None:
    """Refuse a column of text with many values if they are times or amounts, whose order counts."""
    values = values[:: 1 + len(values) // 200]
    sample = [value for value in values if not value.isdigit()]
    times = [value for value in sample if _TIME.fullmatch(value.strip().lower())]
    # Plain numbers that recur among other text are codes, such as those of diagnoses.
    amounts = [
        value
        for value in sample
        if _AMOUNT.fullmatch(value.strip().lower()) and (not recurs or np.isnan(to_number(value)))
    ]
    vectors = [value for value in sample if _VECTOR.fullmatch(value)]
    for found, kind, remedy in [
        (vectors, "lists of numbers", "numpy.stack, which gives each number a column"),
        (times, "dates or times as text", "pandas.to_datetime or pandas.to_timedelta"),
        (
            amounts,
            "numbers as text",
            "pandas.to_numeric, once the units and other text are removed",
        ),
    ]:
        if len(found) > 0.3 * len(values):
            raise ValueError(
                f"The {name} holds {kind}, such as {found[0][:40]!r}, which the default model "
                f"cannot put in order. Convert it, for example with {remedy}. If its values are "
                "only names, give it a categorical dtype in a data frame, or drop it."
            )


def check_markers(schema: Schema) -> None:
    """Refuse a numeric column that holds more kinds of text than can all mean "missing"."""
    for position, markers in schema.markers.items():
        if len(markers) > MOST_MARKERS:
            raise ValueError(
                f"The {schema.name(position)} mixes numbers with text, such as {markers[:3]}. "
                "Convert it to numbers, with NaN for missing values, or give it a categorical "
                "dtype in a data frame."
            )


def check_finite(schema: Schema, values: Any) -> None:
    """Refuse infinity among the values of the schema's numeric columns."""
    is_infinite = np.isinf(values.data if sparse.issparse(values) else values)
    if is_infinite.any():
        places = (
            values.indices[is_infinite] if sparse.issparse(values) else is_infinite.nonzero()[1]
        )
        raise ValueError(
            f"The {schema.name(schema.numeric[places.min()])} holds infinity (inf). Replace it "
            "with NaN, which is read as missing, or with a large number."
        )


@stored
@dataclass
class Rescaling:
    """A shift and a factor for the columns that need them. Splits depend on neither.

    Sparse trees take no NaN, so after a fit on sparse rows it becomes a value below all others.
    """

    offsets: np.ndarray
    factors: np.ndarray
    limit: float
    fills: np.ndarray | None

    def apply(self, values: Any) -> Any:
        """Return finite values or NaN as float32, clipping those that are far too large."""
        values = _shift(values, self.offsets)
        if sparse.issparse(values) and self.fills is None and np.isnan(values.data).any():
            values = values.toarray()  # The trees know where NaN goes, but only in dense rows.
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


def fit_rescaling(values: Any) -> Rescaling:
    """Centre the columns that are far from zero, and scale the very small and the very large."""
    offsets, filled = np.zeros(values.shape[1]), np.arange(values.shape[1])
    sample = values[:: -(-values.shape[0] // N_SAMPLED)]
    if sparse.issparse(values):  # Shifting the other columns would fill them in.
        filled = np.flatnonzero(np.bincount(sample.indices) > sample.shape[0] / 2)
        sample = sample[:, filled].toarray()
    offsets[filled] = _far_centres(sample)
    largest = _largest(_shift(values, offsets))
    is_fine = (largest == 0) | ((largest >= SMALL) & (largest <= LARGE))
    factors = np.ldexp(1.0, np.where(is_fine, 0, -np.frexp(largest)[1].clip(-1000, 1000)))
    fills = -4 * largest * factors - 1 if sparse.issparse(values) else None
    return Rescaling(offsets, factors, LARGE * 2**10, fills)


def _shift(values: Any, offsets: np.ndarray) -> Any:
    if not offsets.any():
        return values
    if not sparse.issparse(values):
        return values - offsets
    return values - type(values)(np.ones((values.shape[0], 1))) @ type(values)(offsets[None])


def find_origins(values: Any, is_time: np.ndarray) -> list[tuple[int, int]]:
    """Return the place and the centre of each column of integers or times that float64 blurs."""
    if sparse.issparse(values):
        return []
    centres = _far_centres(values[:: -(-len(values) // N_SAMPLED)], 2**52 / FEWEST_STEPS)
    places = np.flatnonzero(np.abs(centres) >= np.where(is_time, 1, 2.0**53))
    return [(place, int(centres[place])) for place in places.tolist()]


def _far_centres(sample: np.ndarray, far: float = FAR) -> np.ndarray:
    """Return each column's median if that is far from zero for its spread, or else 0."""
    ordered = np.sort(sample.astype(np.float64), axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    low, middle, high = np.take_along_axis(ordered, last * np.c_[[1, 2, 3]] // 4, axis=0)
    return np.where(np.abs(middle) / far > high - low, middle, 0)


def _largest(values: Any) -> np.ndarray:
    """Return each column's largest absolute value, leaving out NaN."""
    largest = np.zeros(values.shape[1])
    if sparse.issparse(values):
        np.fmax.at(largest, values.indices, np.abs(values.data.astype(np.float64)))
        return largest
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return np.asarray(np.fmax(largest, np.fmax(-low.astype(np.float64), high)))


def fit_label_scores(
    columns: list[Any],
    y: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray,
    rng: np.random.RandomState,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each column's coefficients for new rows, and its cross-fitted scores for these.

    Rows with the same number in `clusters` share a fold.
    """
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) > MOST_SCORES:  # Random points keep many classes apart in few dimensions.
        points = rng.normal(size=(len(classes), MOST_SCORES))
    else:
        points = np.eye(len(classes))[:, -1:] if len(classes) == 2 else np.eye(len(classes))
    targets = points[labels] - np.average(points[labels], axis=0, weights=weights)
    weights = weights / weights[weights > 0].mean()
    folds = random_folds(clusters, rng)
    return [_cross_fit(features, targets, weights, folds) for features in columns]


def _cross_fit(
    features: Table, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    coefficients = np.zeros((features.shape[1], targets.shape[1]))
    scores, distinct = np.zeros_like(targets), np.unique(folds)
    ridge = Ridge(PRIOR_ROWS, fit_intercept=False, solver="lsqr", tol=1e-6, max_iter=100)
    for fold in distinct:
        held = folds == fold
        if (rest := ~held & (weights > 0)).any():
            ridge.fit(features[rest], targets[rest], weights[rest])
            fitted = ridge.coef_.T.reshape(coefficients.shape)
            scores[held] = features[held] @ fitted
            coefficients += fitted / len(distinct)
    return coefficients.astype(np.float32), scores
