"""
Moving from the prior is not the same as being precise
======================================================

How far a prediction has moved from the prior, and how precisely it is known, are separate things.
`distance_from` measures the first, and epistemic uncertainty (EU) the second.

The first two pictures each show a prior and a posterior for the probability of an event. On the
left the posterior has moved far, but is wide. On the right it has not moved, but is narrow. They
follow the post "Quantifying uncertainty in probability predictions".
"""

import matplotlib.pyplot as plt
from sklearn.calibration import CalibrationDisplay
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from sklearn_wuq import BayesianLogisticRegression, Dirichlet, quantify
from sklearn_wuq.plot import DistributionDisplay

_, axes = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
for ax, betas in zip(axes, [[(2, 4), (95, 5)], [(120, 30), (60, 15)]], strict=True):
    posterior, prior = (Dirichlet([[b, a]], classes=["no event", "the event"]) for a, b in betas)
    DistributionDisplay.from_predictions(posterior, prior=prior, ax=ax)
    moved, spread = posterior.distance_from(prior)[0], quantify(posterior).epistemic[0]
    ax.set_title(f"Beta{betas[0]} after Beta{betas[1]}\nmoved {moved:.2f}, EU {spread:.2f}")

# %%
# Here are the prior and the posterior of a Bayesian logistic regression for one breast biopsy (data
# by W. Wolberg, N. Street and O. Mangasarian), judged by its texture and smoothness. The
# reliability diagram on the right shows whether the model's probabilities are calibrated.
data = load_breast_cancer(as_frame=True)
X, y = data.data[["mean texture", "mean smoothness"]], data.target_names[data.target]
X, X_new, y, y_new = train_test_split(X, y, test_size=0.5, random_state=0)

_, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
for ax, n_rows in zip(axes, [20, len(y)], strict=False):
    model = BayesianLogisticRegression(random_state=0).fit(X[:n_rows], y[:n_rows])
    DistributionDisplay.from_estimator(model, X_new, row=0, prior=True, ax=ax)
    ax.set_title(f"After {n_rows} biopsies")
CalibrationDisplay.from_estimator(
    model, X_new, y_new, n_bins=5, strategy="uniform", name="posterior mean", ax=axes[2]
)
axes[2].set(xlabel="Predicted probability of malignant", ylabel="Share malignant")
plt.show()
