"""
Which rows to label next
========================

Starting from 20 handwritten digits (E. Alpaydin and C. Kaynak), label the images with the most
epistemic uncertainty, or random ones. Choosing a whole batch by uncertainty can pick many alike,
and here it does worse than random choice at first. It pulls ahead only later.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_wuq import UncertaintyClassifier

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
SIZES = np.arange(20, 161, 20)


def accuracies(by_uncertainty, seed):
    rng = np.random.default_rng(seed)
    labelled = np.concatenate([rng.choice(np.flatnonzero(y == k), 2, False) for k in range(10)])
    for _ in SIZES:
        model = UncertaintyClassifier(n_members=10, random_state=seed).fit(X[labelled], y[labelled])
        yield model.score(X_new, y_new)
        wish = model.predict_uncertainty(X).epistemic if by_uncertainty else rng.random(len(y))
        wish[labelled] = -1
        labelled = np.r_[labelled, wish.argsort()[-20:]]


_, ax = plt.subplots(layout="constrained")
for name, style in [("epistemic", "o-"), ("random", "s--")]:
    runs = np.array([list(accuracies(name == "epistemic", seed)) for seed in range(3)])
    print(f"{name:>9}", runs.mean(axis=0).round(3))
    ax.plot(SIZES, runs.mean(axis=0), style, label=name)
    ax.fill_between(SIZES, runs.min(axis=0), runs.max(axis=0), alpha=0.2)
ax.set(xlabel="Labelled images", ylabel="Accuracy (mean and range of 3 runs)")
ax.legend(title="Chosen by")
plt.show()
