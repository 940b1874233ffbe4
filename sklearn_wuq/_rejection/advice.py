"""What to tell the user when a rule falls short of the target. Each function returns warnings."""

import math
from typing import Any

import numpy as np

from sklearn_wuq._calibration.training_rows import is_opaque
from sklearn_wuq._rejection.bounds import fewest_rows, p_value
from sklearn_wuq._rejection.certificate import Certificate, CertificateLine
from sklearn_wuq._rejection.certification import Outcome, SegmentState, certify
from sklearn_wuq._rejection.promises import Promise
from sklearn_wuq._utils.typing import Estimator

# A warning lists this many cases; the certificate has them all.
MOST_LISTED = 5
# A smaller loss of coverage is not worth a warning.
NOTABLE = 0.05


def advise_on_coverage(wanted: float, reached: float, weights: np.ndarray, where: str) -> list[str]:
    """Say so if ties keep a threshold far from the coverage."""
    if abs(reached - wanted) <= NOTABLE + 2 * weights.max() / weights.sum():
        return []
    return [
        f"Coverage will be about {reached:.0%}, not {wanted:.0%}{where}: many rows are identical "
        "and must get the same answer. Add features that tell them apart."
    ]


def advise_on_unseen(certificate: Certificate, model: Estimator) -> list[str]:
    """Say so if a promise rests on a test for training rows that this model could slip through."""
    is_relied_on = certificate.assumes_unseen and any(line.certified for line in certificate.lines)
    if not is_relied_on or not is_opaque(model):
        return []
    return [
        "The promises hold only if the frozen model was not trained on these rows. No sign of "
        "that was found, but the test often misses it in this kind of model, such as a network, "
        "a function or stored scores. If the rows are new to it, set seen=False. Or give its "
        "training rows as X_train and y_train, and they will be compared."
    ]


def advise_on_failures(
    certificate: Certificate, results: list[SegmentState], has_groups: bool, per_label: bool
) -> list[str]:
    """Say what is rejected because promises could not be certified, and what would do."""
    outcomes = [(outcome, each.rows) for each in results for outcome in each.outcomes]
    messages = [
        _explain_failure(line, outcome, len(rows), certificate)
        for line, (outcome, rows) in zip(certificate.lines, outcomes, strict=True)
        if not line.certified
    ]
    if not messages:
        return []
    if (rest := len(messages) - MOST_LISTED) > 0:
        messages[MOST_LISTED:] = [f"The same goes for {rest} more promises; see certificate_."]
    message = "\n".join(messages)
    if not per_label:
        message += _attainable_risk(results[0], certificate.confidence)
    if has_groups:
        message += " The rows of one group count once."
    elif any(each.rows.n_distinct < (1 - NOTABLE) * len(each.rows) for each in results):
        message += " Unless you give groups, equal rows count once."
    return [f"{message} With more labels or another target, recertify needs no refit."]


def _explain_failure(
    line: CertificateLine, outcome: Outcome, n_rows: int, certificate: Certificate
) -> str:
    lost, counted = {
        "risk": ("every row", "accepted calibration rows"),
        "precision": ("every row with that label", "accepted calibration rows with that label"),
        "recall": ("every row with another label", "calibration rows of that class"),
    }[line.promise]
    subject = "" if line.promise == "risk" else f" for class {line.label!r}"
    if certificate.has_segments:
        subject, lost = f"{subject} in segment {line.segment!r}", f"{lost} in that segment"
    message = (
        f"{line.promise}={line.target:g}{subject} cannot be certified at "
        f"confidence={certificate.confidence:g} from {n_rows:,} calibration rows, so {lost} will "
        "be rejected. Even with no errors, that takes "
        f"{fewest_rows(outcome.promise.rate, outcome.level):,} {counted}."
    )
    promise, rows = outcome.promise, outcome.rows
    kept = promise.keeps(rows)[promise.counts(rows, np.ones(len(rows), dtype=bool))]
    if kept.sum() < (1 - NOTABLE) * len(kept):
        message += (
            f" Evening out the chances of a label leaves {kept.mean():.0%} of the rows that it "
            f"counts; the smallest chance is {min(promise.error_chance, promise.pass_chance):g}."
        )
    if np.isnan(line.rows_needed):
        message += " At the error rates seen, more rows would not help."
    else:
        message += f" At the error rates seen, about {line.rows_needed:,.0f} rows would do."
    if line.promise == "recall":
        message += " To promise nothing for this class, give recall as a dict without it."
    return message


def _attainable_risk(segment: SegmentState, confidence: float) -> str:
    risk = segment.outcomes[0].promise
    for percent in range(math.floor(100 * risk.target) + 1, 100):
        promises = [[risk._replace(target=percent / 100)]]
        (result,) = certify([segment.rows], promises, confidence, per_label=False)
        if result.outcomes[0].is_certified:
            return f" These rows would have certified risk={percent / 100:g}."
    return ""


def advise_on_neglect(
    segments: list[SegmentState], classes: list[Any], promises: list[Promise]
) -> list[str]:
    """Name the classes that mostly get a wrong answer although a risk is kept, if any do."""
    missed, sizes = np.zeros((2, len(classes)), dtype=int)
    for segment in segments:
        rows = segment.rows
        if rows.chance is not None and rows.draw is not None:  # Thin each class to a plain sample.
            least = np.ones(len(classes))
            np.minimum.at(least, rows.truth, rows.chance)
            rows = rows[rows.draw < least[rows.truth]]
        is_missed = rows.answered(segment.thresholds) & (rows.said != rows.truth)
        missed += np.bincount(rows.truth[is_missed], minlength=len(classes))
        sizes += np.bincount(rows.truth, minlength=len(classes))
    # A majority must be beyond chance, or any class of one or two rows would be named.
    neglected = set(np.flatnonzero(p_value(sizes - missed, sizes, 0.5) <= 0.05).tolist())
    neglected -= {promise.label for promise in promises if promise.name == "recall"}
    listed = sorted(neglected, key=lambda label: -missed[label])[:MOST_LISTED]
    if not listed or promises[0].name != "risk":
        return []
    cases = ", ".join(f"{missed[k]:,} of {sizes[k]:,} of class {classes[k]!r}" for k in listed)
    return [
        f"The risk is kept by giving up on a class. Of the calibration rows, {cases} get a wrong "
        f"label and are not rejected. Add a promise such as recall={{{classes[listed[0]]!r}: 0.8}}."
    ]
