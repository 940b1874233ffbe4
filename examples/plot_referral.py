"""
Refer uncertain cases at a guaranteed error rate
================================================

This is an example of selective classification with risk control. A model classifies breast biopsies
(data by W. Wolberg, N. Street and O. Mangasarian). It should answer as many as it can while at most
5% of its answers are wrong, and refer the others to a pathologist.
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
# Even with no errors, guaranteeing 5% takes 45 held-out rows that the model answers. The data set
# is small, so half of it is held out to set the threshold.
model = RejectionClassifier(risk=0.05, calibration_size=0.5, reject_label="refer", random_state=0)
decision = model.fit(X, y).decide(X_new)
print(f"Error with no referrals: {1 - model.estimator_.score(X_new, y_new):.1%}\n")
print(rejection_report(y_new, decision))
for reason in ("aleatoric", "epistemic"):
    print(f"Referred as {reason}: {(decision.reason == reason).sum()}")

# %%
# The guarantee is about the long-run error rate over all classes. The rate in one class, or in one
# small test set, can be higher. With only 200 biopsies to learn from, much of the uncertainty is
# epistemic.
_, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
RiskCoverageDisplay.from_estimator(model, X_new, y_new, ax=left)
UncertaintyScatterDisplay.from_estimator(model, X_new, y_new, ax=right)
plt.show()
