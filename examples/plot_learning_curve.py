"""
More data lowers only the epistemic part
========================================

This example plots mean uncertainty against the number of training rows. The task is to predict
whether a patient's diabetes will progress faster than the median (data by B. Efron, T. Hastie, I.
Johnstone and R. Tibshirani).

Epistemic uncertainty, the model's ignorance, falls as patients are added. Aleatoric uncertainty
does not. With few patients the model underestimates it, so it rises towards the noise in the
outcome that the three measurements cannot explain.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import learning_curve

from sklearn_wuq import BayesianLogisticRegression
from sklearn_wuq.metrics import make_uncertainty_scorer

X, progression = load_diabetes(return_X_y=True)
X, y = X[:, [2, 3, 8]], progression > np.median(progression)  # BMI, blood pressure, triglycerides.
model = BayesianLogisticRegression(n_members=256, random_state=0)

_, ax = plt.subplots(layout="constrained")
for kind, style in [("aleatoric", "s--"), ("epistemic", "o-")]:
    scoring = make_uncertainty_scorer(f"neg_mean_{kind}")
    sizes, _, scores = learning_curve(
        model, X, y, train_sizes=[20, 50, 130, 350], scoring=scoring, shuffle=True, random_state=0
    )
    print(kind, -scores.mean(axis=1).round(3))
    ax.plot(sizes, -scores.mean(axis=1), style, label=kind)
ax.set(xscale="log", xlabel="Training rows", ylabel="Mean uncertainty", ylim=(0, None))
ax.set_xticks(sizes, sizes)
ax.minorticks_off()
ax.legend()
plt.show()
