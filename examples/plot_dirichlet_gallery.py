"""
The three uncertainties of six Dirichlet distributions
======================================================

A second-order distribution is a belief about what a row's class probabilities may be. Here are six
for three classes, each with its total (TU), aleatoric (AU) and epistemic (EU) uncertainty,
normalised to [0, 1]. Each point of a triangle is one vector of probabilities, each corner is
certainty about one class, and darker means denser. The picture follows Figure 2 of Sale, Bengs,
Caprio and Hüllermeier (2024), with parameters chosen to fit its description.

Total uncertainty is greatest whenever the mean gives all classes the same probability (a, b, c, f).
It is aleatoric where the belief gathers at the centre, and epistemic where it gathers at the
corners. Spreading (c) into (b) keeps the mean, and raises the epistemic uncertainty. In (e), all
three are low.
"""

import matplotlib.pyplot as plt

from sklearn_wuq import Dirichlet, quantify
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.plot import DistributionDisplay

ALPHAS = [(1, 1, 1), (5, 5, 5), (50, 50, 50), (2, 3, 8), (30, 1.5, 1.5), (0.1, 0.1, 0.1)]
beliefs = Dirichlet(ALPHAS, classes=["A", "B", "C"])
total, aleatoric, epistemic = quantify(beliefs, Wasserstein(normalize=True))

_, axes = plt.subplots(2, 3, figsize=(10, 7), layout="constrained")
for i, ax in enumerate(axes.flat):
    DistributionDisplay.from_predictions(beliefs[i], ax=ax)
    values = f"TU {total[i]:.2f}   AU {aleatoric[i]:.2f}   EU {epistemic[i]:.2f}"
    ax.set_title(f"({'abcdef'[i]}) Dir{ALPHAS[i]}\n{values}")
plt.show()
