"""The checks of `recertify`, which calibrates new thresholds for a model that is already fitted.

It compares three things with the state that it replaces:

- The options that define the model must be those of `fit`, or the wrong model would be certified.
- The new sample must hold each kind of row that the earlier rule produces; see `sampling.py`.
- Segments without new rows can no longer be certified, and are recorded as dropped.
"""

import numbers
from collections.abc import Mapping
from types import MethodType
from typing import Any

import numpy as np

from sklearn_wuq._rejection.advice import MOST_LISTED
from sklearn_wuq._rejection.rule import RejectionRule
from sklearn_wuq._rejection.sampling import EarlierDecisions, check_complete
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import classes_of
from sklearn_wuq._utils.sampling import Sampling
from sklearn_wuq._utils.segments import Segments, segment_key
from sklearn_wuq._utils.typing import Estimator, Table

# The significance level of `check_complete`: the chance with which a sound sample may be refused
# because it happens to lack a kind of row. It is small, since a refusal stops the renewal.
REFUSAL_LEVEL = 1e-3


def model_options(estimator: Estimator, measure: Any) -> dict[str, Any]:
    """Return a snapshot of the options that define a rejector's model, for `check_same_model`.

    The keys are parameter names, nested ones included. Estimators and functions are kept as they
    are, since they keep their identity within a pickle. All other values become text.
    """
    options = {"estimator": estimator, "measure": measure}
    for name, part in list(options.items()):
        if hasattr(part, "get_params"):
            options |= {f"{name}__{key}": value for key, value in part.get_params().items()}
    return {name: _comparable(value) for name, value in options.items()}


def _comparable(value: Any) -> Any:
    """Return an estimator or a function as it is, and any other value as text."""
    is_function = callable(value) and not hasattr(value, "get_params")  # A measure has options.
    return value if is_function or hasattr(value, "fit") else _plain_text(value)


def _plain_text(value: Any) -> str:
    """Return numbers, text and containers of them as text. Of anything else, name the type."""
    if isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_plain_text, value))}]"
    return repr(value) if isinstance(value, str | numbers.Number | None) else type(value).__name__


def check_same_model(fitted_with: dict[str, Any], rejector: Estimator) -> None:
    """Refuse to certify the fitted model, if the rejector's options now describe another."""
    now = model_options(rejector.estimator, rejector.measure)
    names = fitted_with | now
    if changed := [name for name in names if not _is_same(fitted_with.get(name), now.get(name))]:
        raise ValueError(
            f"{min(changed, key=len)} has changed since fit, but recertify keeps the model that "
            "was fitted then. Call fit, which takes the same rows and label_probability."
        )


def _is_same(before: Any, now: Any) -> bool:
    """Compare two values of a snapshot: text and bound methods by value, others by identity."""
    # An estimator's own == may compare fitted models, and fail on others, as CatBoost's does.
    has_value = isinstance(before, str | MethodType) and type(now) is type(before)
    return before is now or (has_value and before == now)


def earlier_decisions(
    rule: RejectionRule, model: Estimator, X: Table, sampling: Sampling, needs_every_label: bool
) -> EarlierDecisions | None:
    """Return what the rule in force does with these rows, and refuse them if a kind is missing.

    Return None if that rule cannot have affected which rows were labelled.
    """
    if sampling.declared_minimum == 1:  # The user vouches for a plain sample.
        return None
    try:
        assessment = rule.assess(model, X, ())
        segment = rule.locate(X)
        accepted = np.asarray(~rule.crossed(model, X, assessment).any(axis=0))
    except ValueError:  # The rule reads columns that these rows lack, so it did not choose them.
        return None
    classes = classes_of(model)
    predicted = positions_in(classes, assessment.labels)
    shares = rule.answer_shares
    if shares is None:  # The user's own threshold had no calibration rows. Assume it answers half.
        shares = np.full((max(segment.max(), 0) + 1, len(classes)), 0.5 / len(classes))
    check_complete(
        sampling,
        segment,
        predicted,
        accepted,
        answer_shares=shares,
        needs_every_label=needs_every_label,
        needs_rejected=rule.answer_shares is not None,
        smallest_chance=sampling.declared_minimum or sampling.chance.min(),
        level=REFUSAL_LEVEL,
    )
    return EarlierDecisions(accepted, (shares[segment, predicted] > 0) & (segment >= 0))


def find_dropped_segments(
    earlier: RejectionRule, segments: Segments | None
) -> tuple[Segments | None, list[str]]:
    """Return the segments of earlier rules that are not among `segments`, and any warning.

    Only those that the last rule still had are named in the warning.
    """
    if segments is None or earlier.segments is None or earlier.segments.by != segments.by:
        return None, []
    present = set(map(segment_key, segments.names))
    newly_lost, still_lost = (
        [name for name in each.names if segment_key(name) not in present] if each else []
        for each in (earlier.segments, earlier.dropped)
    )
    dropped = Segments(segments.by, newly_lost + still_lost) if newly_lost or still_lost else None
    if not newly_lost:
        return dropped, []
    listed = newly_lost[:MOST_LISTED]
    rest = f" and {len(newly_lost) - MOST_LISTED} more" if len(newly_lost) > MOST_LISTED else ""
    return dropped, [
        f"These rows include none of the segments {listed}{rest}, which are dropped: "
        'their rows will be rejected as "uncertified". Give labelled rows of every segment that '
        "is still in use."
    ]
