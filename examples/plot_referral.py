"""
Refer uncertain cases at a guaranteed error rate
================================================

A model reads breast biopsies (W. Wolberg, N. Street and O. Mangasarian). It should answer only
as many as it can with at most 5% errors, and refer the others to a pathologist.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from sklearn_wuq import RejectionClassifier
from sklearn_wuq.metrics import rejection_report
from sklearn_wuq.plot import RiskCoverageDisplay, UncertaintyScatterDisplay

data = load_breast_cancer(as_frame=True)
X, y = data.data.iloc[:, :10], data.target_names[data.target]  # The ten mean measurements.
X, X_new, y, y_new = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

# %%
# Certifying 5% takes at least 45 accepted rows, so half of this small set is held out for it.
model = RejectionClassifier(risk=0.05, calibration_size=0.5, reject_label="refer", random_state=0)
decision = model.fit(X, y).decide(X_new)
print(f"Error with no referrals: {1 - model.estimator_.score(X_new, y_new):.1%}\n")
print(rejection_report(y_new, decision))
for reason in ("aleatoric", "epistemic"):
    print(f"Referred as {reason}: {(decision.reason == reason).sum()}")

# %%
# The promise is about the long-run rate over all classes. One class, or one small test set,
# can lie above it. With only 200 biopsies to learn from, much of the doubt is ignorance.
_, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
RiskCoverageDisplay.from_estimator(model, X_new, y_new, ax=left)
UncertaintyScatterDisplay.from_estimator(model, X_new, y_new, ax=right)
plt.show()
