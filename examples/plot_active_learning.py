"""
Which rows to label next
========================

This example compares three ways to choose rows for active learning. Each starts from 20 labelled
handwritten digits (data by E. Alpaydin and C. Kaynak), and labels 20 more at a time.

Margin sampling takes the images whose two likeliest classes are closest in probability, and these
are often alike. `select_to_label` also takes such close calls, but chooses ones that differ from
each other and that each resemble many others. Random choice is the baseline.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import select_to_label

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
SIZES = np.arange(20, 141, 20)


def by_margin(model, X, n):
    proba = np.sort(model.predict_proba(X))
    return (proba[:, -1] - proba[:, -2]).argsort()[:n]


def at_random(model, X, n):
    return np.arange(n)  # The pool is shuffled.


def accuracies(choose, seed):
    order = np.random.default_rng(seed).permutation(len(y))
    labelled = np.concatenate([order[y[order] == digit][:2] for digit in range(10)])
    for _ in SIZES:
        model = UncertaintyClassifier(random_state=seed).fit(X[labelled], y[labelled])
        yield model.score(X_new, y_new)
        pool = order[~np.isin(order, labelled)]
        labelled = np.r_[labelled, pool[choose(model, X[pool], 20)]]


_, ax = plt.subplots(layout="constrained")
for name, choose, style in [
    ("select_to_label", select_to_label, "o-"),
    ("margin", by_margin, "^-."),
    ("random", at_random, "s--"),
]:
    runs = np.array([list(accuracies(choose, seed)) for seed in range(3)])
    print(f"{name:>15}", runs.mean(axis=0).round(3))
    ax.plot(SIZES, runs.mean(axis=0), style, label=name)
    ax.fill_between(SIZES, runs.min(axis=0), runs.max(axis=0), alpha=0.2)
ax.set(xlabel="Labelled images", ylabel="Accuracy (mean and range of 3 runs)")
ax.legend(title="Chosen by")
plt.show()
