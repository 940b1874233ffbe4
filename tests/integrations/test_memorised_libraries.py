"""The test for training rows, on other libraries' models. Needs the integrations extra."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from imblearn.ensemble import BalancedBaggingClassifier, BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from sklearn_wuq._calibration.membership_test import has_memorised

X, y = make_classification(1000, 7, n_informative=4, weights=[0.8], flip_y=0.25, random_state=5)
X = pd.DataFrame(X, columns=list("abcdefg"))
OLD, NEW = np.random.RandomState(0).permutation(500), np.arange(500, 1000)
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "border_count": 64}


def check(model, X):
    model.fit(X[:500], y[:500])
    cases = [OLD, OLD[:200], np.r_[OLD[:400], NEW[:100]], NEW, NEW[:150]]
    found = [has_memorised(model, X.iloc[i], y[i], np.random.RandomState(0)) for i in cases]
    assert found == [True, True, True, False, False]


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_jobs=1, verbose=-1),
        XGBClassifier(n_jobs=1),
        BalancedRandomForestClassifier(30, random_state=0),
        BalancedBaggingClassifier(n_estimators=20, random_state=0),
        make_pipeline(SMOTE(random_state=0), RandomForestClassifier(20, random_state=0)),
    ],
)
def test_training_rows_are_told_from_new_ones(model):
    check(model, X)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_jobs=1, verbose=-1),
        XGBClassifier(n_jobs=1, enable_categorical=True),
        # This one cannot be cloned.
        CatBoostClassifier(iterations=100, learning_rate=0.3, cat_features=["g"], **QUIET),
    ],
)
def test_categories_and_gaps_reach_a_booster_as_it_knows_them(model):
    check(model, X.assign(f=X.f.mask(X.index % 7 == 0), g=pd.cut(X.g, 3, labels=list("xyz"))))


def test_a_booster_on_a_wide_sparse_matrix():
    rng = np.random.RandomState(0)
    X = sparse.random(1000, 1200, 0.05, random_state=rng, format="csr")
    y = (X[:, :30] @ rng.randn(30) + 0.2 * rng.randn(1000) > 0) * 1
    model = LGBMClassifier(verbose=-1).fit(X[:500], y[:500])
    assert has_memorised(model, X[:500], y[:500], rng)
    assert not has_memorised(model, X[500:], y[500:], rng)
