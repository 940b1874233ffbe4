"""A stand-in for the true probabilities of a real set: a stacked blend that saw nearly all of it.

A booster, extra trees and a network are fitted on four fifths of the rows that are not tested, and
blended on the last fifth. The blend is imperfect, so it understates what more rows could remove.
If the environment variable WUQ_CACHE names a folder, the results are kept there.
"""

import os

import numpy as np
from joblib import Memory
from lightgbm import LGBMClassifier, early_stopping
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets

N_TESTED = 1000
cached = Memory(os.environ.get("WUQ_CACHE"), verbose=0).cache


@cached
def with_reference(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a set's shuffled rows and labels, and the blend's probabilities for the last ones."""
    X, y = datasets.load(name)
    order = np.random.default_rng(0).permutation(len(y))
    X, y, n = X[order], y[order], (len(y) - N_TESTED) * 4 // 5
    train, blend = (X[:n], y[:n]), (X[n:-N_TESTED], y[n:-N_TESTED])
    booster = LGBMClassifier(n_estimators=400, colsample_bytree=0.7, n_jobs=1, verbose=-1)
    booster.fit(*train, eval_set=[blend], callbacks=[early_stopping(15, verbose=False)])
    network = MLPClassifier((128,), alpha=0.01, learning_rate_init=0.005, early_stopping=True)
    others = (
        ExtraTreesClassifier(random_state=0),
        make_pipeline(StandardScaler(), network.set_params(random_state=0)),
    )
    models = [booster, *(model.fit(*train) for model in others)]
    terms = np.log([model.predict_proba(X[n:]) + 1e-3 for model in models])

    def log_proba(slopes: np.ndarray) -> np.ndarray:
        return log_softmax(np.tensordot(slopes, terms, 1), axis=1)

    def loss(slopes: np.ndarray) -> float:
        return float(-log_proba(slopes)[np.arange(len(blend[1])), blend[1]].sum() + slopes @ slopes)

    return X, y, np.exp(log_proba(minimize(loss, np.full(3, 0.4)).x)[-N_TESTED:])
