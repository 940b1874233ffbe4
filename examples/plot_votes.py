"""
Votes tell noise from ignorance
===============================

Votes are several labels for the same row, as from several annotators. This example shows what they
add, on two made-up problems that look alike if each row has only one label.

In the first, every label is the toss of a weighted coin, and the columns determine the weight. In
the second, most rows have a nearly certain label, but for a reason that the columns do not show. So
the first has much more noise, or aleatoric uncertainty. With five votes for each row, the model can
tell the two apart.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sklearn_wuq import UncertaintyClassifier

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 3))
problems = {
    "Labels are noisy": expit(X[:, 0]),
    "Rows differ in hidden ways": expit(2 * X[:, 0] + 3 * rng.normal(size=len(X))),
}

_, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
for ax, (title, truth) in zip(axes, problems.items(), strict=True):
    noise = {"the truth": np.minimum(truth, 1 - truth).mean()}
    for name, count in {"one vote a row": 1, "five votes a row": 5}.items():
        yes = rng.binomial(count, truth)
        model = UncertaintyClassifier(LogisticRegression(), random_state=0)
        model.fit(X[:2000], votes=np.c_[count - yes, yes][:2000])
        noise[name] = model.predict_uncertainty(X[2000:]).aleatoric.mean()
    ax.bar(list(noise), list(noise.values()), color=["0.6", "#0072B2", "#0072B2"])
    ax.set_title(title)
axes[0].set_ylabel("Mean aleatoric uncertainty")
plt.show()
