"""
Catch a promised share of fraud, under costs
============================================

This example compares three rules for sending payments to a person for review. Three in a hundred of
these made-up payments are fraud. A missed fraud costs 200, a blocked honest payment 20, and a
review 3. The bank also wants a statistical guarantee, which we call a promise: in each sales
channel, at least 95% of the fraud is blocked or reviewed.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.metrics import make_uncertainty_scorer, rejection_report

rng = np.random.default_rng(0)


def payments(n):
    """Return payments and their labels. Fraud is harder to tell online than in a shop."""
    is_fraud, is_online = rng.random(n) < 0.03, rng.random(n) < 0.5
    signs = rng.normal(size=(n, 3)) + (is_fraud * np.where(is_online, 0.9, 1.7))[:, None]
    X = pd.DataFrame(signs, columns=["amount", "distance", "haste"])
    X["channel"] = pd.Categorical(np.where(is_online, "online", "shop"))
    return X, np.where(is_fraud, "fraud", "honest")


labels = ["fraud", "honest"]
cost = pd.DataFrame([[0, 200], [20, 0]], index=labels, columns=labels)  # Rows: true class.
booster = HistGradientBoostingClassifier(max_depth=3, random_state=0)
plain = UncertaintyClassifier(booster, random_state=0).fit(*payments(20_000))
costed = UncertaintyClassifier(booster, measure=Wasserstein(cost=cost), random_state=0)
costed.fit(*payments(20_000))
(X, y), (X_new, y_new) = payments(20_000), payments(50_000)

# %%
# The first rule limits the error rate over all payments to 5%. Fraud is so rare that this limit is
# met while most of the fraud gets through, and ``fit`` warns of that.
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    pooled = RejectionClassifier(FrozenEstimator(plain), risk=0.05, random_state=0).fit(X, y)
print(caught[0].message)

# %%
# With a cost matrix, total uncertainty is the expected cost of the model's answer. The second rule
# reviews every payment for which that exceeds 3, the cost of a review. This is the cheapest rule,
# but it guarantees nothing. The third rule promises the ``recall`` of fraud in each channel.
cheapest = RejectionClassifier(FrozenEstimator(costed), threshold=3).fit(X, y)
promised = RejectionClassifier(
    FrozenEstimator(costed), recall={"fraud": 0.95}, by="channel", random_state=0
).fit(X, y)
print(promised.certificate_, end="\n\n")
print(rejection_report(y_new, promised.decide(X_new), by=X_new["channel"]))

# %%
# The cheapest rule catches too little of the online fraud, which is harder to recognise. The
# promise moves reviews to that channel. The black lines are 90% intervals.
rules = {"risk=0.05": pooled, "threshold=3": cheapest, "recall=0.95\nby channel": promised}
mean_cost = make_uncertainty_scorer("neg_rejection_cost", cost=3, cost_matrix=cost)
_, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
reports = [
    rejection_report(y_new, rule.decide(X_new), by=X_new["channel"]) for rule in rules.values()
]
for channel, shift, colour in [("online", -0.2, "#0072B2"), ("shop", 0.2, "#E69F00")]:
    parts, places = [report.segments[channel] for report in reports], np.arange(3) + shift
    caught = np.array([part.recall[0] for part in parts])
    margins = np.abs(np.array([part.interval("recall")[0] for part in parts]).T - caught)
    left.bar(places, caught, 0.4, yerr=margins, color=colour)
    reviewed = [1 - part.overall_coverage for part in parts]
    middle.bar(places, reviewed, 0.4, color=colour, label=channel)
left.axhline(0.95, color="black", linestyle=":")
right.bar(range(3), [-mean_cost(rule, X_new, y_new) for rule in rules.values()], 0.6, color="0.5")
left.set(title="Share of fraud blocked or reviewed", ylim=(0, 1))
middle.set(title="Share of payments reviewed")
right.set(title="Mean cost of a payment")
middle.legend()
for ax in (left, middle, right):
    ax.set_xticks(range(3), rules)
plt.show()
