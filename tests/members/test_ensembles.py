"""Members of forests, bagging, voting, calibrators and bootstrap refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_wuq import UncertaintyClassifier
from tests.helpers import classes_data, forest, mixed_frame, preprocess, unaudited

X, codes = classes_data()
y = np.array(["b", "c", "d"])[codes]
y_rare = np.where(np.arange(len(y)) == 0, "a", y)
X_new = X[:50] + np.random.default_rng(0).normal(0, 0.01, (50, 6))
VOTERS = [("a", LogisticRegression()), ("b", "drop"), ("c", GaussianNB())]


class MyForest(RandomForestClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "labels", "n_members"),
    [
        (forest(), y_rare, 30),
        (MyForest(5, min_samples_leaf=4, class_weight="balanced"), y, 5),
        (ExtraTreesClassifier(5), y, 5),
        (BaggingClassifier(max_features=1.0, bootstrap_features=True), y_rare, 10),
        (BaggingClassifier(KNeighborsClassifier(), max_samples=0.3, max_features=3), y_rare, 10),
        (BaggingClassifier(make_pipeline(DecisionTreeClassifier()), max_samples=0.3), y_rare, 10),
        (BaggingClassifier(make_pipeline(StandardScaler(), DecisionTreeClassifier())), y, 10),
        (BaggingClassifier(RidgeClassifier()), y, 10),
        (VotingClassifier(VOTERS, voting="soft", weights=[1, 7, 3]), y, 2),
        (CalibratedClassifierCV(RidgeClassifier(), cv=4), y, 4),
    ],
)
def test_untouched_members_average_to_the_model_s_own_probabilities(model, labels, n_members):
    wrapper = UncertaintyClassifier(model, smoothing=None, novelty=None, random_state=0)
    belief = wrapper.fit(X, labels).predict_distribution(X_new)
    assert belief.probabilities.shape[1] == n_members
    assert list(belief.classes) == sorted(set(labels))
    assert_allclose(belief.mean(), wrapper.estimator_.predict_proba(X_new), atol=1e-12)


def test_forest_members_are_its_trees_and_the_forest_is_left_unchanged():
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    fitted = forest().fit(holes, y)
    trees = np.stack([tree.predict_proba(holes) for tree in fitted.estimators_], axis=1)
    UncertaintyClassifier(FrozenEstimator(fitted)).fit(holes, y)
    raw = UncertaintyClassifier(FrozenEstimator(fitted), smoothing=None, novelty=None).fit()
    assert_allclose(raw.predict_distribution(holes).probabilities, trees)


def test_forests_check_column_order():
    frame = pd.DataFrame(X, columns=list("uvwxyz"))
    model = UncertaintyClassifier(forest()).fit(frame, y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict_uncertainty(frame.iloc[:, ::-1])


@pytest.mark.parametrize("family", [RandomForestClassifier, ExtraTreesClassifier])
# scikit-learn 1.10 gives this warning from the bare forest's own fit.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_forests_with_categorical_columns(family):
    if "categorical_features" not in family().get_params():
        pytest.skip("needs scikit-learn 1.10")
    frame, labels = mixed_frame()
    labels = labels == "high"  # Best splits on categories take two classes only.
    bare = family(20, categorical_features=["colour"], random_state=0)
    raw = UncertaintyClassifier(bare, smoothing=None, novelty=None).fit(frame, labels)
    assert_allclose(raw.predict_proba(frame), raw.estimator_.predict_proba(frame))
    assert UncertaintyClassifier(bare).fit(frame, labels).predict_uncertainty(frame).aleatoric.all()


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (HistGradientBoostingClassifier(max_iter=5, random_state=0), "auto"),
        (LogisticRegression(), "auto"),
        (BaggingClassifier(LogisticRegression(), bootstrap=False), "auto"),
        (BaggingClassifier(bootstrap=False), "auto"),
        (CalibratedClassifierCV(RidgeClassifier(), ensemble=False), "auto"),
        (DecisionTreeClassifier(), "bootstrap"),
        (GaussianNB(), "bootstrap"),
        (RidgeClassifier(), "bootstrap"),
        (FrozenEstimator(LogisticRegression().fit(X, y)), "auto"),
        (CalibratedClassifierCV(FrozenEstimator(GaussianNB().fit(X, y))), "auto"),
        (BaggingClassifier(RidgeClassifier()), "auto"),
        (BaggingClassifier(KNeighborsClassifier(1)), "auto"),
        (FrozenEstimator(forest(1).fit(X, y)), "auto"),
        (DummyClassifier(strategy="uniform"), "auto"),
    ],
)
def test_no_default_gives_a_split_that_says_nothing(model, method):
    wrapper = UncertaintyClassifier(model, method=method, n_members=4, random_state=0).fit(X, y)
    _, aleatoric, epistemic = wrapper.predict_uncertainty(X_new)
    assert aleatoric.mean() > 0.02
    assert epistemic.mean() > 0.005


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (FrozenEstimator(LogisticRegression().fit(X, y)), "without FrozenEstimator"),
        (CalibratedClassifierCV(FrozenEstimator(GaussianNB().fit(X, y))), "frozen"),
        (VotingClassifier(VOTERS), "voting='soft'"),
    ],
)
def test_where_there_can_be_no_members_the_error_names_the_remedy(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        unaudited(model).fit(X, y)


@pytest.mark.parametrize("parent", [RandomForestClassifier, KNeighborsClassifier])
def test_a_subclass_s_own_probabilities_are_the_mean(parent):
    class Cautious(parent):
        def predict_proba(self, X):
            return super().predict_proba(X) / 2 + [0.5, 0, 0]

    model = unaudited(Cautious()).fit(X, y)
    assert_allclose(model.predict_proba(X_new), model.estimator_.predict_proba(X_new), atol=1e-9)
    audited = UncertaintyClassifier(Cautious()).fit(X, y)
    assert list(audited.predict(X_new)) == list(audited.estimator_.predict(X_new))


def test_a_number_as_smoothing_is_hierarchical_shrinkage():
    model = unaudited(forest(3), smoothing=7).fit(X, y)
    members = model.predict_distribution(X[:10]).probabilities
    for row, tree in np.ndindex(10, 3):
        grown = model.estimator_.estimators_[tree]
        path = grown.decision_path(X[[row]]).indices
        fractions, sizes = grown.tree_.value[path, 0], grown.tree_.weighted_n_node_samples[path]
        expected = fractions[0] + 1 / (1 + 7 / sizes[:-1]) @ np.diff(fractions, axis=0)
        assert_allclose(members[row, tree], expected, atol=1e-14)
    assert model.smoothing_ == 7


def test_resamples_put_no_copies_on_both_sides_of_a_model_s_own_split():
    rng = np.random.default_rng(0)
    rows, coins = rng.normal(size=(500, 4)), rng.integers(2, size=500)
    inner = CalibratedClassifierCV(KNeighborsClassifier(1), ensemble=False)
    model = unaudited(inner, n_members=6, random_state=0).fit(rows[:300], coins[:300])
    assert model.predict_uncertainty(rows[300:]).aleatoric.mean() > 0.4


def test_resamples_lose_neither_a_class_nor_a_category():
    frame, labels = mixed_frame()
    frame.iloc[0, 1], labels.iloc[1] = "mauve", "extreme"
    pipeline = make_pipeline(preprocess(), LogisticRegression(max_iter=500))
    model = unaudited(pipeline, n_members=8, random_state=0)
    members = model.fit(frame, labels).predict_distribution(frame).probabilities
    assert members.shape == (len(frame), 8, 4)
    assert members.min() > 0
    assert UncertaintyClassifier(pipeline).fit(frame, labels).score(frame, labels) > 0.6


def test_bootstrap_can_be_forced_on_an_ensemble():
    model = UncertaintyClassifier(
        ExtraTreesClassifier(9), method="bootstrap", n_members=3, novelty=None
    )
    assert model.fit(X, y).predict_distribution(X_new).probabilities.shape[1] == 3 + 3  # Vertices.


def test_resamples_do_not_depend_on_n_jobs():
    models = (UncertaintyClassifier(LogisticRegression(), n_jobs=n, random_state=0) for n in (1, 2))
    assert_allclose(*(model.fit(X, y).predict_uncertainty(X_new) for model in models), atol=1e-9)


def test_a_member_that_returns_nan_is_named():
    model = UncertaintyClassifier(BaggingClassifier(LogisticRegression())).fit(X, y)
    model.estimator_.estimators_[6].coef_[:] = np.nan
    with pytest.raises(ValueError, match="member 6"):
        model.predict_uncertainty(X_new)
