"""A rejector's warnings: where a rule falls short of its target, and what would help.

Each `advise_on_...` function returns a list of messages, which is empty if there is nothing to say.
`RejectionClassifier` issues them, so that they point at the user's own call. Some of them run the
tests again under other conditions, but none changes the rule.
"""

import math
from typing import Any

import numpy as np

from sklearn_wuq._calibration.training_rows import is_opaque
from sklearn_wuq._rejection.bounds import binomial_p_value, fewest_rows
from sklearn_wuq._rejection.certificate import Certificate, CertificateLine
from sklearn_wuq._rejection.certification import (
    Certify,
    PromiseResult,
    SegmentCertification,
    certify,
    overall_coverage,
)
from sklearn_wuq._rejection.promises import Promise, ScoredRows
from sklearn_wuq._rejection.split import RowSplit, is_repeated
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.typing import Estimator

# The most cases that a warning lists, so that it stays readable. The certificate has them all.
MOST_LISTED = 5
# The smallest loss of coverage or of rows, as a share, that is worth a warning.
NOTABLE_SHARE = 0.05
# The end of every warning about equal rows.
REMEDY_FOR_REPEATS = (
    "If equal rows are popular items that will come again, say that each row counts: "
    "groups=np.arange(len(y)). If they are accidental copies, drop them, or give the copies of "
    "a row one group."
)


def advise_on_coverage(wanted: float, reached: float, weights: np.ndarray, where: str) -> list[str]:
    """Warn if identical rows keep the coverage that is reached far from the one that is wanted.

    `weights` are those of the segment's rows, and `where` names the segment in the message.
    """
    if abs(reached - wanted) <= NOTABLE_SHARE + 2 * weights.max() / weights.sum():
        return []
    return [
        f"Coverage will be about {reached:.0%}, not {wanted:.0%}{where}: many rows are identical "
        "and must get the same answer. Add features that tell them apart."
    ]


def advise_on_copies(
    coverage: float, answered: np.ndarray, sample: Sample, split: RowSplit
) -> list[str]:
    """Warn if a coverage holds only as long as new rows repeat those that fitted the model.

    `answered` is a mask of the held rows.
    """
    if split.reading_masks is None:
        return []
    seen = np.isin(sample.repeats[split.held], sample.repeats[split.fitted]).mean()
    is_new_answered = answered[split.reading_masks[:, 1]]
    coverage_if_new = is_new_answered.sum() / max(len(is_new_answered), 1)
    # Fewer distinct rows could set no such threshold, even if they were known to be copies.
    n_distinct = (sample.repeats.max() + 1) * len(split.held) / len(sample.y)
    is_slight = min(seen, coverage - coverage_if_new) <= 2 * NOTABLE_SHARE
    if is_slight or n_distinct * (1 - coverage) < 1:
        return []
    return [
        f"{seen:.0%} of the calibration rows are equal to rows that the model was fitted on, so "
        f"coverage={coverage:g} holds only if new rows repeat those as often. "
        f"{REMEDY_FOR_REPEATS}"
    ]


def advise_on_readings(
    run: Certify,
    samples: list[ScoredRows],
    confidence: float,
    segments: list[SegmentCertification],
    sample: Sample,
    is_known_only: bool,
) -> list[str]:
    """Warn if allowing for both readings of equal rows costs coverage; see `split.py`.

    That is so if only known rows are answered, or if either reading alone would answer notably
    more. `segments` is what `certify_with_repeats` made of the `samples`.
    """
    share = is_repeated(sample).mean()
    n_distinct = sample.repeats.max() + 1
    rate = max(result.promise.rate for each in segments for result in each.promise_results)
    # Fewer distinct rows could certify nothing, even if they were known to be copies.
    if is_known_only and n_distinct >= fewest_rows(rate, 1 - confidence):
        return [
            f"{share:.0%} of the rows are equal to another, so the promises are certified for "
            f"these {n_distinct:,} distinct rows, and any other row will be rejected. "
            f"{REMEDY_FOR_REPEATS}"
        ]
    readings = zip(*(rows.readings() for rows in samples), strict=True)
    alone = max(overall_coverage(run(list(rows), confidence=confidence)) for rows in readings)
    if alone - overall_coverage(segments) <= NOTABLE_SHARE:
        return []
    return [
        f"{share:.0%} of the rows are equal to another. Keeping the promises whatever the cause "
        f"lowers coverage to {overall_coverage(segments):.0%}, from up to {alone:.0%}. "
        f"{REMEDY_FOR_REPEATS}"
    ]


def advise_on_failures(
    certificate: Certificate,
    segments: list[SegmentCertification],
    has_groups: bool,
    per_label: bool,
) -> list[str]:
    """Warn of the promises that could not be certified: what is rejected, why, and the remedies."""
    results = [(result, each.rows) for each in segments for result in each.promise_results]
    messages = [
        _explain_failure(line, result, len(rows), certificate)
        for line, (result, rows) in zip(certificate.lines, results, strict=True)
        if not line.certified
    ]
    if not messages:
        return []
    rest = len(messages) - MOST_LISTED
    if rest > 0:
        messages[MOST_LISTED:] = [f"The same goes for {rest} more promises; see certificate_."]
    message = "\n".join(messages)
    if has_groups:
        message += " The rows of one group count once."
    elif any(each.rows.n_distinct < (1 - NOTABLE_SHARE) * len(each.rows) for each in segments):
        message += " Unless you give groups, equal rows count once."
    remedies = _remedies([result for result, _ in results], certificate)
    if not per_label:
        remedies += _attainable_risk(segments[0], certificate.confidence)
    return [f"{message}\n{remedies}"]


def _remedies(results: list[PromiseResult], certificate: Certificate) -> str:
    """Return the sentences on what to do: more rows or a better model, whichever could help."""
    is_hopeless = [
        np.isnan(line.rows_needed) and _counted_rows(result).any()
        for line, result in zip(certificate.lines, results, strict=True)
        if not line.certified
    ]
    remedies = []
    if not all(is_hopeless):
        remedies.append(
            "For more calibration rows, give fit more rows, or raise calibration_size, the share "
            "of them that it holds out (a frozen model already uses all). Or pass new labelled "
            "rows to the method recertify, which sets the thresholds again without retraining."
        )
    if any(is_hopeless):
        remedies.append(
            "To lower the error rates, the model needs better features or more training data."
        )
    remedies.append(
        "To answer a fixed share of the rows, with no guarantee on their errors, set coverage= in "
        "place of the promise."
    )
    return " ".join(remedies)


def _explain_failure(
    line: CertificateLine, result: PromiseResult, n_rows: int, certificate: Certificate
) -> str:
    """Return the sentences on one uncertified promise, whose segment has `n_rows` rows."""
    lost, counted = {
        "risk": ("Every row", "accepted calibration rows"),
        "precision": ("Every row with that label", "accepted calibration rows with that label"),
        "recall": ("Every row with another label", "calibration rows of that class"),
    }[line.promise]
    subject = "" if line.promise == "risk" else f" for class {line.label!r}"
    if certificate.has_segments:
        subject, lost = f"{subject} in segment {line.segment!r}", f"{lost} in that segment"
    message = (
        f"{lost} will be rejected, because {line.promise}={line.target:g}{subject} cannot be "
        f"certified at confidence={certificate.confidence:g} from {n_rows:,} calibration rows. "
        f"The test takes {fewest_rows(result.promise.rate, result.level):,} {counted} if none of "
        "them is an error, and more for each error. No threshold that was tested had enough rows "
        "with so few errors."
    )
    promise, is_counted = result.promise, _counted_rows(result)
    kept = promise.survives_thinning(result.rows)[is_counted]
    if kept.sum() < (1 - NOTABLE_SHARE) * len(kept):
        message += (
            f" Evening out the chances of a label leaves {kept.mean():.0%} of the rows that it "
            f"counts; the smallest chance is {min(promise.error_chance, promise.pass_chance):g}."
        )
    if not is_counted.any():
        message += " There were no such rows."
    elif np.isnan(line.rows_needed):
        message += " At the error rates seen, more calibration rows alone would not help."
    else:
        where = " in that segment" if certificate.has_segments else ""
        message += (
            f" At the error rates seen{where}, about {line.rows_needed:,.0f} calibration rows "
            "would do."
        )
    if line.promise == "recall":
        message += " To promise nothing for this class, give recall as a dict without it."
    return message


def _counted_rows(result: PromiseResult) -> np.ndarray:
    """Return a mask of the calibration rows that a promise would count, if all were answered."""
    return result.promise.counts(result.rows, np.ones(len(result.rows), dtype=bool))


def _attainable_risk(segment: SegmentCertification, confidence: float) -> str:
    """Return a sentence with the lowest risk, in whole percent, that these rows would certify."""
    risk = segment.promise_results[0].promise
    for percent in range(math.floor(100 * risk.target) + 1, 100):
        promises = [[risk._replace(target=percent / 100)]]
        (attempt,) = certify([segment.rows], promises, confidence, per_label=False)
        if attempt.promise_results[0].is_certified:
            return (
                f" These rows would have certified risk={percent / 100:g}, but a target that is "
                "chosen after seeing them needs new calibration rows for the full guarantee."
            )
    return ""


def advise_on_neglected_classes(
    segments: list[SegmentCertification], classes: list[Any], promises: list[Promise]
) -> list[str]:
    """Warn if a risk is kept by giving most rows of some class a wrong label.

    A risk pools all rows, so it can hold although a rare class is never predicted. Classes with a
    promised recall are not named.
    """
    missed, sizes = np.zeros((2, len(classes)), dtype=int)
    for segment in segments:
        rows = segment.rows
        if rows.chance is not None and rows.thinning_draw is not None:
            # Thin each class to its smallest chance, which leaves a plain sample of that class.
            least = np.ones(len(classes))
            np.minimum.at(least, rows.truth, rows.chance)
            rows = rows[rows.thinning_draw < least[rows.truth]]
        is_missed = rows.answered(segment.thresholds) & (rows.predicted != rows.truth)
        missed += np.bincount(rows.truth[is_missed], minlength=len(classes))
        sizes += np.bincount(rows.truth, minlength=len(classes))
    # The majority must pass a sign test, or any class of one or two rows would be named.
    neglected = set(np.flatnonzero(binomial_p_value(sizes - missed, sizes, 0.5) <= 0.05).tolist())
    neglected -= {promise.label for promise in promises if promise.name == "recall"}
    listed = sorted(neglected, key=lambda label: -missed[label])[:MOST_LISTED]
    if not listed or promises[0].name != "risk":
        return []
    cases = ", ".join(f"{missed[k]:,} of {sizes[k]:,} of class {classes[k]!r}" for k in listed)
    return [
        f"The risk is kept by giving up on a class. Of the calibration rows, {cases} get a wrong "
        f"label and are not rejected. Add a promise such as recall={{{classes[listed[0]]!r}: 0.8}}."
    ]


def advise_on_unseen(certificate: Certificate, model: Estimator) -> list[str]:
    """Warn if a promise rests on the membership test, for a model in which it often misses."""
    is_relied_on = certificate.assumes_unseen and any(line.certified for line in certificate.lines)
    if not is_relied_on or not is_opaque(model):
        return []
    return [
        "The promises hold only if the frozen model was not trained on these rows. No sign of "
        "that was found, but the test often misses it in this kind of model, such as a network, "
        "a function or stored scores. If the rows are new to it, set seen=False. Or give its "
        "training rows as X_train and y_train, and they will be compared."
    ]
