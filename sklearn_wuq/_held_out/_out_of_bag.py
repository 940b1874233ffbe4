"""Judging each row by the members of an ensemble that did not see it."""

from typing import Any

import numpy as np
from sklearn.utils import get_tags

from sklearn_wuq._fitting._bootstrap import Bootstrap
from sklearn_wuq._fitting._nesting import parts, transform, unwrap
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._predictions import HeldOut
from sklearn_wuq.sources._labels import carries_rule

# The mean of fewer out-of-bag members than this is much noisier than the whole ensemble's.
FEWEST_OUT_OF_BAG = 7


def out_of_bag(model: Any, source: Any, sample: Sample, rows: np.ndarray) -> HeldOut | None:
    """Judge each row by the members that saw nothing of its cluster; None if that is unsound.

    `model` must have been fitted on the sample. Its bags say nothing about the sample's rows if
    a sampler has changed them, or if a step in front has learnt from all of their labels.
    """
    preprocessing, last = unwrap(model)
    # A row with many votes is in every bag.
    if not hasattr(source, "proba_among") or carries_rule(model) or sample.votes is not None:
        return None
    if any(map(_learns_from_labels, parts(preprocessing, fitted=True))):
        return None
    bags: Any
    if isinstance(last, Bootstrap):
        bags = last.resamples(sample.y, sample.weights)
    elif (bags := getattr(last, "estimators_samples_", None)) is None:
        return None
    clusters = sample.clusters
    counted = np.array(
        [np.bincount(clusters[bag], minlength=len(clusters))[clusters[rows]] == 0 for bag in bags]
    ).T
    n_counted, labels = counted.sum(axis=1), np.unique(sample.y[rows], return_inverse=True)[1]
    # Weights and top-ups put some classes in nearly every bag.
    by_class = np.bincount(labels, n_counted) / np.bincount(labels)
    if n_counted.mean() < FEWEST_OUT_OF_BAG or by_class.min() < FEWEST_OUT_OF_BAG / 2:
        return None
    rows, counted = rows[n_counted > 0], counted[n_counted > 0]
    codes = source.encode(transform(preprocessing, sample.take(rows)))
    return HeldOut(rows, source.proba_among(codes, counted), "out of bag")


def _learns_from_labels(step: Any) -> bool:
    return hasattr(step, "__sklearn_tags__") and get_tags(step).target_tags.required
