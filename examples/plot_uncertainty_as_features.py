"""
Uncertainty as features
=======================

A second model learns from the first one's probabilities, with and without its uncertainty, on
handwritten digits (E. Alpaydin and C. Kaynak). Naive Bayes is overconfident, so there is much to
repair. Here all of the gain comes from the probabilities: the last two bars are alike.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_wuq import UncertaintyTransformer

X, y = load_digits(return_X_y=True)
columns = UncertaintyTransformer(MultinomialNB(), cv=3, include_proba=True, random_state=0)
without = FunctionTransformer(lambda table: table[:, 3:])
second = LogisticRegression(C=10, max_iter=1000)
models = {
    "naive Bayes alone": MultinomialNB(),
    "its probabilities": make_pipeline(columns, without, second),
    "probabilities and uncertainty": make_pipeline(columns, second),
}

# %%
# Inside ``fit`` the transformer cross-fits, so the second model never sees a leaked label.
losses = {
    name: -cross_val_score(model, X, y, scoring="neg_log_loss", cv=3).mean()
    for name, model in models.items()
}
for name, loss in losses.items():
    print(f"{name}: {loss:.3f}")
_, ax = plt.subplots(figsize=(7, 2.5), layout="constrained")
ax.bar_label(ax.barh(list(losses), list(losses.values())), fmt="%.3f", padding=3)
ax.set(xlabel="Cross-validated log loss (lower is better)", xmargin=0.12)
ax.invert_yaxis()
plt.show()
