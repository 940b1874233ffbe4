"""Other libraries' models inside ours, and ours inside theirs. Needs the integrations extra."""

import numpy as np
import pytest
from catboost import CatBoostClassifier
from imblearn.ensemble import (
    BalancedBaggingClassifier,
    BalancedRandomForestClassifier,
    EasyEnsembleClassifier,
)
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from mapie.classification import SplitConformalClassifier
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from sklearn_wuq import BayesianLogisticRegression, UncertaintyClassifier, predict_uncertainty
from tests.helpers import classes_data, forest, mixed_frame, unaudited

X, y = classes_data(1500)
X, y, X_new, y_new = X[:500], y[:500], X[500:], y[500:]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "depth": 3}
BALANCED = [
    BalancedRandomForestClassifier(),
    BalancedBaggingClassifier(),
    EasyEnsembleClassifier(3),
]


@pytest.mark.parametrize("ensemble", BALANCED)
def test_imbalanced_learn_s_members_are_used_as_they_are(ensemble):
    model = UncertaintyClassifier(ensemble, smoothing=None, novelty=None).fit(X, y)
    assert_allclose(model.predict_proba(X_new), model.estimator_.predict_proba(X_new), atol=1e-12)


@pytest.mark.parametrize(
    "inner",
    [
        *BALANCED,
        make_pipeline(StandardScaler(), RandomOverSampler(), forest()),
        make_pipeline(RandomOverSampler(), LogisticRegression()),
        XGBClassifier(n_estimators=10, n_jobs=1),
        LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1),
        CatBoostClassifier(iterations=20, **QUIET),
    ],
    ids=lambda model: type(model).__name__,
)
# LightGBM invents feature names for an array, and then misses them.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names, but LGBM")
def test_both_kinds_are_present(inner):
    model = UncertaintyClassifier(inner, n_members=4, random_state=0).fit(X, y)
    _, aleatoric, epistemic = model.predict_uncertainty(X_new)
    assert aleatoric.mean() > 0.1
    assert epistemic.mean() > 0.002
    assert model.score(X_new, y_new) > 0.55


def test_the_functions_skip_samplers():
    model = make_pipeline(RandomOverSampler(), UncertaintyClassifier(forest())).fit(X, y)
    assert_allclose(predict_uncertainty(model, X_new), model[-1].predict_uncertainty(X_new))


@pytest.mark.parametrize("loss", ["Logloss", "MultiClass", "MultiClassOneVsAll"])
def test_catboost_s_virtual_ensemble(loss):
    booster = CatBoostClassifier(200, loss_function=loss, posterior_sampling=True, **QUIET)
    fitted = booster.fit(X, y == 0 if loss == "Logloss" else y)
    logits = fitted.virtual_ensembles_predict(X_new, "VirtEnsembles", virtual_ensembles_count=5)
    odds = np.exp(logits) if loss == "MultiClass" else expit(logits)
    last = odds[..., -1] / (1 if loss == "Logloss" else odds.sum(axis=2))
    frozen = unaudited(FrozenEstimator(fitted), n_members=5).fit()
    belief, own = frozen.predict_distribution(X_new), fitted.predict_proba(X_new)
    assert_allclose(belief.probabilities[..., -1], last)
    assert belief.distance_from(own / own.sum(axis=1, keepdims=True)).mean() < 0.05


def test_more_rows_lower_a_binary_catboost_s_epistemic_uncertainty():
    features, labels = classes_data(2200, 2)
    model = UncertaintyClassifier(CatBoostClassifier(200, posterior_sampling=True, **QUIET))
    few, many = (
        model.fit(features[:n], labels[:n]).predict_uncertainty(features[2000:]).epistemic.mean()
        for n in (100, 2000)
    )
    assert many < few


@pytest.mark.parametrize("sampling", [False, True])
def test_catboost_with_text_columns(sampling):
    frame, labels = mixed_frame()
    frame["colour"] = frame["colour"].fillna("unknown")
    booster = CatBoostClassifier(
        iterations=30, cat_features=["colour"], posterior_sampling=sampling, **QUIET
    )
    model = UncertaintyClassifier(booster, n_members=3).fit(frame, labels)
    assert model.score(frame, labels) > 0.6
    usual, odd = (model.predict_uncertainty(rows) for rows in (frame, frame.assign(size=99.0)))
    assert odd.epistemic.mean() > 1.5 * usual.epistemic.mean()
    assert not booster.is_fitted()


@pytest.mark.parametrize("model", [UncertaintyClassifier(), BayesianLogisticRegression()])
def test_ours_work_inside_mapie(model):
    conformal = SplitConformalClassifier(model.set_params(random_state=0), prefit=False)
    _, sets = conformal.fit(X, y).conformalize(X_new[:500], y_new[:500]).predict_set(X_new[500:])
    assert sets[np.arange(500), y_new[500:], 0].mean() == pytest.approx(0.9, abs=0.05)
