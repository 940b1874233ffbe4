"""
Keep a promise after deployment
===============================

This example monitors a guarantee on the error rate, and renews it when it fails. A model predicts
who is employed. It rejects the rows that it is unsure about, and promises that at most 10% of its
other answers are wrong. People label all the rejected rows, and a random tenth of the answered
ones.

From 2017 on, we pretend that one job in seven no longer counts as employment. The features look as
they did before, so only labels can reveal the change.

The rows are simulated, unless the environment variable ``CENSUS_CSV`` names a file of the US Census
Bureau's American Community Survey for Massachusetts, 2015 to 2018, in time order. NannyML's
``load_us_census_ma_employment_data`` has those rows, by way of folktables.
"""

import copy
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator

from sklearn_wuq import PromiseMonitor, RejectionClassifier

rng = np.random.default_rng(0)
if path := os.environ.get("CENSUS_CSV"):
    people = pd.read_csv(path)
    X, y, year = people.loc[:, "AGEP":"RAC1P"], people["employed"].to_numpy(), people["year"]
    X = X.astype(dict.fromkeys(X.columns.drop("AGEP"), "category"))
else:
    year = np.arange(2015, 2019).repeat(35_000)
    X = pd.DataFrame({"age": rng.uniform(0, 90, len(year)), "school": rng.normal(size=len(year))})
    y = rng.binomial(1, expit(2 - ((X["age"] - 42) / 15) ** 2 + X["school"]))
y = np.where((year >= 2017) & (rng.random(len(y)) < 1 / 7), 0, y)

# %%
# Set the threshold on held-out rows. Some people have the same features by chance. Giving each row
# a group of its own says that these are not accidental copies, so that each of them counts.
booster = HistGradientBoostingClassifier(random_state=0).fit(X[:15_000], y[:15_000])
model = RejectionClassifier(FrozenEstimator(booster), risk=0.1, random_state=0)
model.fit(X[15_000:30_000], y[15_000:30_000], groups=np.arange(15_000))
never_renewed, monitor = copy.deepcopy(model), PromiseMonitor(model)

# %%
# Serve the rows in batches, and give each batch's labels to the monitor. After an alarm, half of
# the next batch's answers are checked, and ``recertify`` sets new thresholds from those fresh
# labels.
starts, risks, alarms = range(30_000, len(y) - 5000, 5000), [], []
for start in starts:
    rows, truth = X[start : start + 5000], y[start : start + 5000]
    decisions = model.decide(rows), never_renewed.decide(rows)
    risks.append([np.mean((each.label != truth)[each.accepted]) for each in decisions])

    chance = np.where(decisions[0].accepted, 0.5 if monitor.broken else 0.1, 1)
    is_labelled = rng.random(len(truth)) < chance
    rows, truth, chance = rows[is_labelled], truth[is_labelled], chance[is_labelled]
    if monitor.broken:
        model.recertify(rows, truth, label_probability=chance, groups=np.arange(len(truth)))
        monitor = PromiseMonitor(model)
        print(model.certificate_)
    elif monitor.update(rows, truth, label_probability=chance).broken:
        alarms.append(start + 5000)
        print(monitor, end="\n\n")

# %%
# Plot the real error rate among each batch's answers. This takes the labels of all rows, which
# nobody would have in production.
_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
renewed, stale = np.transpose(risks)
middles = np.array(starts) + 2500
ax.plot(middles, stale, "o-", color="#E69F00", label="never renewed")
ax.plot(middles, renewed, "o-", color="#0072B2", label="watched and recertified")
ax.axhline(0.1, color="black", linestyle=":", label="promise")
ax.vlines(np.argmax(year >= 2017), 0, 0.2, color="0.6", label="the labels change")
ax.vlines(alarms, 0, 0.2, color="#D55E00", linestyle="--", label="alarm")
ax.set(xlabel="Rows, in time order", ylabel="Share of the answers that are wrong", ylim=(0, 0.2))
ax.legend(loc="lower left")
plt.show()
