"""The models compared in the quality benchmarks."""

from typing import Any

import numpy as np
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, early_stopping
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import UncertaintyClassifier


def families(seed: int) -> dict[str, Any]:
    """Return one plain model of each family, with its library's defaults where those finish."""

    def scaled(model: Any) -> Any:
        return make_pipeline(StandardScaler(), model)

    return {
        "forest": RandomForestClassifier(random_state=seed),
        "booster": LGBMClassifier(n_jobs=1, verbose=-1, random_state=seed),
        "logistic": scaled(LogisticRegression(max_iter=300)),
        "naive Bayes": GaussianNB(),
        "neighbours": scaled(KNeighborsClassifier()),
        "one tree": DecisionTreeClassifier(random_state=seed),
        "calibrated SVM": scaled(CalibratedClassifierCV(SVC(), ensemble=False, cv=3)),
        "network": scaled(MLPClassifier((50,), max_iter=150, random_state=seed)),
    }


def unaudited(seed: int) -> dict[str, Any]:
    """Return the usual ways to get members, which go through the wrapper untouched."""
    catboost = CatBoostClassifier(
        iterations=300,
        depth=5,
        posterior_sampling=True,
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    models = {
        "a forest's trees": families(seed)["forest"],
        "CatBoost's virtual ensemble": catboost,
        "20 refits of the booster": families(seed)["booster"],
    }
    return {
        name: UncertaintyClassifier(model, smoothing=None, novelty=None, random_state=seed)
        for name, model in models.items()
    }


def tuned(name: str, X: np.ndarray, y: np.ndarray) -> Any:
    """Return an unfitted model whose main setting was chosen on a fifth of these rows."""
    n = len(y) * 4 // 5
    is_known = np.isin(y[n:], y[:n])
    train, check = (X[:n], y[:n]), (X[n:][is_known], y[n:][is_known])
    if name == "booster":
        booster = LGBMClassifier(n_estimators=1000, learning_rate=0.08, n_jobs=1, verbose=-1)
        booster.set_params(subsample=0.8, subsample_freq=1, colsample_bytree=0.7, random_state=0)
        booster.fit(*train, eval_set=[check], callbacks=[early_stopping(20, verbose=False)])
        return clone(booster).set_params(n_estimators=booster.best_iteration_)
    network = MLPClassifier((64,), learning_rate_init=0.005, max_iter=60, random_state=0)
    candidates = {
        "network": [clone(network).set_params(alpha=alpha) for alpha in (0.003, 0.1, 2)],
        "SVM": [CalibratedClassifierCV(SVC(C=C), ensemble=False, cv=KFold(3)) for C in (1, 10)],
    }[name]
    pipelines = [make_pipeline(StandardScaler(), model) for model in candidates]
    losses = [
        log_loss(check[1], clone(each).fit(*train).predict_proba(check[0]), labels=np.unique(y[:n]))
        for each in pipelines
    ]
    return pipelines[np.argmin(losses)]
