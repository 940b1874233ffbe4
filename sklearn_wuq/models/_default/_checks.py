"""Refusing, by name, the columns that the default model would otherwise misread."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_wuq._tables._column_kinds import MOST_MARKERS
from sklearn_wuq._tables._schema import Schema
from sklearn_wuq._tables._values import to_number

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
