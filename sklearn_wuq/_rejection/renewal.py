"""What `recertify` compares with the state that it replaces: the model, the rule, the segments."""

import numbers
from collections.abc import Mapping
from types import MethodType
from typing import Any

import numpy as np

from sklearn_wuq._rejection.advice import MOST_LISTED
from sklearn_wuq._rejection.rule import RejectionRule
from sklearn_wuq._rejection.sampling import Answers, check_complete
from sklearn_wuq._utils.labels import positions_in
from sklearn_wuq._utils.nesting import classes_of
from sklearn_wuq._utils.sampling import Sampling
from sklearn_wuq._utils.segments import Segments, segment_key
from sklearn_wuq._utils.typing import Estimator, Table

# The chance with which a complete sample may be refused for a kind of row that it lacks.
REFUSAL_LEVEL = 1e-3


def model_options(estimator: Estimator, measure: Any) -> dict[str, Any]:
    """Return the options that make a rejector's model, as far as they can be compared later.

    Those are estimators and functions, which keep their identity in a pickle, and plain values.
    """
    options = {"estimator": estimator, "measure": measure}
    for name, part in list(options.items()):
        if hasattr(part, "get_params"):
            options |= {f"{name}__{key}": value for key, value in part.get_params().items()}
    return {name: _comparable(value) for name, value in options.items()}


def _comparable(value: Any) -> Any:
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


def _is_same(before: Any, now: Any) -> bool:
    # An estimator's own == may compare fitted models, and fail on others, as CatBoost's does.
    has_value = isinstance(before, str | MethodType) and type(now) is type(before)
    return before is now or (has_value and before == now)


def check_same_model(fitted_with: dict[str, Any], rejector: Estimator) -> None:
    """Refuse to certify the fitted model, if the rejector's options now describe another."""
    now = model_options(rejector.estimator, rejector.measure)
    names = fitted_with | now
    if changed := [name for name in names if not _is_same(fitted_with.get(name), now.get(name))]:
        raise ValueError(
            f"{min(changed, key=len)} has changed since fit, but recertify keeps the model that "
            "was fitted then. Call fit, which takes the same rows and label_probability."
        )


def earlier_answers(
    rule: RejectionRule, model: Estimator, X: Table, sampling: Sampling, needs_every_label: bool
) -> Answers | None:
    """Return what the rule in force did with these rows, and refuse them if a kind is missing."""
    if sampling.declared_minimum == 1:
        return None
    try:
        found, segment = rule.assess(model, X, ()), rule.locate(X)
        accepted = np.asarray(~rule.crossed(model, X, found).any(axis=0))
    except ValueError:  # It read columns that these rows lack, so it cannot have chosen them.
        return None
    classes, shares = classes_of(model), rule.answer_shares
    said = positions_in(classes, found.labels)
    if shares is None:  # A threshold of the user's had no calibration rows. Say it answers half.
        shares = np.full((max(segment.max(), 0) + 1, len(classes)), 0.5 / len(classes))
    check_complete(
        sampling,
        segment,
        said,
        accepted,
        answer_shares=shares,
        needs_every_label=needs_every_label,
        needs_rejected=rule.answer_shares is not None,
        smallest_chance=sampling.declared_minimum or sampling.chance.min(),
        level=REFUSAL_LEVEL,
    )
    return Answers(accepted, (shares[segment, said] > 0) & (segment >= 0))


def find_dropped(
    earlier: RejectionRule, segments: Segments | None
) -> tuple[Segments | None, list[str]]:
    """Return the segments of earlier rules that are not among these, and a warning of new ones."""
    if segments is None or earlier.segments is None or earlier.segments.by != segments.by:
        return None, []
    present = set(map(segment_key, segments.names))
    now, before = (
        [name for name in each.names if segment_key(name) not in present] if each else []
        for each in (earlier.segments, earlier.dropped)
    )
    dropped = Segments(segments.by, now + before) if now or before else None
    if not now:
        return dropped, []
    rest = f" and {len(now) - MOST_LISTED} more" if len(now) > MOST_LISTED else ""
    return dropped, [
        f"These rows include none of the segments {now[:MOST_LISTED]}{rest}, which are dropped: "
        'their rows will be rejected as "uncertified". Give labelled rows of every segment that '
        "is still in use."
    ]
