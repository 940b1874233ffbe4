"""
Labels with an order
====================

This example grades the progression of diabetes in four ordered steps (data by B. Efron, T. Hastie,
I. Johnstone and R. Tibshirani). Calling a severe case "slight" is worse than calling it "moderate".

If the measure is given the order, the model predicts the grade that is expected to be the fewest
steps from the truth, and total uncertainty is that expected number of steps. The model then usually
gets fewer grades exactly right, but its mistakes are smaller.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.measures import Wasserstein

GRADES = ["slight", "mild", "moderate", "severe"]
X, progression = load_diabetes(return_X_y=True)
y = np.asarray(pd.qcut(progression, 4, labels=GRADES))
X, X_new, y, y_new = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)

measures = {"Without the order": Wasserstein(), "With the order": Wasserstein(order=GRADES)}
_, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
for ax, (title, measure) in zip(axes, measures.items(), strict=True):
    model = UncertaintyClassifier(measure=measure, random_state=0).fit(X, y)
    said = model.predict(X_new)
    steps = np.array(
        [abs(GRADES.index(a) - GRADES.index(b)) for a, b in zip(said, y_new, strict=True)]
    )
    total = model.predict_uncertainty(X_new).total.mean()
    print(f"{title}: {np.mean(steps > 0):.2f} wrong, {steps.mean():.2f} steps off, TU {total:.2f}")
    ConfusionMatrixDisplay.from_predictions(
        y_new, said, labels=GRADES, ax=ax, colorbar=False, cmap="Blues"
    )
    ax.set_title(title)
plt.show()
