"""
A digit that the model has never seen
=====================================

Train on handwritten digits (E. Alpaydin and C. Kaynak) with one left out. The new digit raises
epistemic uncertainty, though not on every image: some look just like a known digit.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.metrics import ood_auroc
from sklearn_wuq.plot import DistributionDisplay

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = UncertaintyClassifier(random_state=0).fit(X[y != 9], y[y != 9])
uncertainty, is_new = model.predict_uncertainty(X_new), y_new == 9
for kind, values in uncertainty._asdict().items():
    print(f"AUROC for spotting a 9 by {kind} uncertainty: {ood_auroc(is_new, values):.3f}")

_, (left, middle, right) = plt.subplots(
    1, 3, figsize=(11, 3.8), layout="constrained", width_ratios=[3, 1, 3]
)
left.ecdf(uncertainty.epistemic[~is_new], label="digits 0 to 8")
left.ecdf(uncertainty.epistemic[is_new], linestyle="--", label="the unseen 9")
left.set(xlabel="Epistemic uncertainty", ylabel="Share of images at or below")
left.legend()

row = (uncertainty.epistemic * is_new).argmax()
middle.imshow(X_new[row].reshape(8, 8), cmap="gray_r")
middle.set(title="Least familiar", xticks=[], yticks=[])
DistributionDisplay.from_estimator(model, X_new, row=row, ax=right)
plt.show()
