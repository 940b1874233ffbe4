"""
A digit that the model has never seen
=====================================

This example separates label noise from an unknown class. A model is trained on handwritten digits
(data by E. Alpaydin and C. Kaynak) without any 4, and with about a third of the 1s and 7s labelled
as each other.

Both changes make it less sure. On the muddled 1s and 7s the uncertainty is mostly aleatoric, and on
the unseen 4 it is mostly epistemic. The best way to find the 4 is `novelty_score`, the
out-of-distribution score.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.metrics import ood_auroc

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
X, y = X[y != 4], y[y != 4]
is_swapped = np.isin(y, [1, 7]) & (np.random.default_rng(0).random(len(y)) < 0.35)
model = UncertaintyClassifier(random_state=0).fit(X, np.where(is_swapped, 8 - y, y))

_, aleatoric, epistemic = model.predict_uncertainty(X_new)
is_muddled, is_new = np.isin(y_new, [1, 7]), y_new == 4
scores = {
    "Aleatoric": aleatoric,
    "Epistemic": epistemic,
    "Novelty score": model.novelty_score(X_new),
}
kinds = {"others": ~(is_muddled | is_new), "muddled\n1 and 7": is_muddled, "unseen 4": is_new}

_, axes = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
for ax, (name, score) in zip(axes, scores.items(), strict=True):
    found = ood_auroc(is_new, score), ood_auroc(is_muddled, score)
    print(f"{name}: AUROC {found[0]:.2f} for the unseen digit, {found[1]:.2f} for the muddled ones")
    ax.boxplot([score[rows] for rows in kinds.values()], flierprops={"markersize": 3})
    ax.set_xticks([1, 2, 3], kinds)
    ax.set_title(name)
plt.show()
