"""
A booster that is already trained
=================================

This example wraps a trained booster that is too sure of itself. The rows are made up, so their true
probabilities are known, and both total and epistemic uncertainty can be checked.

Wrapping leaves the booster's labels as they are. Total uncertainty then matches its real error rate
(left). Epistemic uncertainty follows the real error in the probabilities, and somewhat overstates
it (right). The true probabilities of real rows are unknown, so the report at the end checks what
can be checked from labels alone.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import validation_report
from sklearn_wuq.plot import ReliabilityDisplay

rng = np.random.default_rng(0)


def draw(n):
    X = rng.normal(size=(n, 6))
    truth = expit(1.5 * X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]))
    return X, rng.random(n) < truth, truth


booster = HistGradientBoostingClassifier().fit(*draw(1500)[:2])
model = UncertaintyClassifier(FrozenEstimator(booster), random_state=0).fit(*draw(1000)[:2])

X, y, truth = draw(20_000)
epistemic = model.predict_uncertainty(X).epistemic
missed_by = np.abs(model.predict_proba(X)[:, 1] - truth)
print(f"Same labels as the booster: {(model.predict(X) == booster.predict(X)).all()}")
# The wrapper was not given the booster's training rows, so it could not measure a learning curve.
# The overall size of epistemic uncertainty then comes from a prior, which overstates it here.
print(f"Error in the probabilities {missed_by.mean():.3f}; epistemic {epistemic.mean():.3f}")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
ReliabilityDisplay.from_estimator(model, X, y, ax=left)
claimed = booster.predict_proba(X).min(axis=1)
ReliabilityDisplay.from_predictions(y, booster.predict(X), claimed, name="the booster", ax=left)
tenths = epistemic.argsort().reshape(10, -1)
right.plot(epistemic[tenths].mean(axis=1), missed_by[tenths].mean(axis=1), "o-")
right.axline((0, 0), slope=1, color="0.5", linestyle=":")
right.set(xlabel="Epistemic uncertainty", ylabel="Real error in the probability")
plt.show()

print(validation_report(model, X, y))
