"""What a rejector says of rows that it could not certify, and of changes since its fit."""

import pickle

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from sklearn_wuq import (
    FunctionClassifier,
    RejectionClassifier,
    UncertaintyClassifier,
    UncertaintyTransformer,
)
from sklearn_wuq.measures import Wasserstein
from tests.helpers import two_gaussians
from tests.rejection.worlds import payments, rejector


def test_a_label_that_could_not_be_certified_is_the_reason_and_the_certificate_says_so():
    (X, y), new = payments(3000, seed=2), payments(3000, seed=1)[0]
    with pytest.warns(UserWarning, match="cannot be certified"):
        model = rejector(precision={0: 0.985, 1: 0.99}).fit(X, y)
    reason = model.decide(new).reason
    assert set(reason[new["p"] > 0.5]) == {"uncertified"}
    assert set(reason[new["p"] < 0.5]) == {"", "aleatoric"}
    assert str(model.certificate_).startswith("Those that are certified hold together")
    with pytest.warns(UserWarning, match="cannot be certified"):
        model.set_params(precision={1: 0.99}).fit(X, y)
    assert str(model.certificate_).startswith("Nothing could be certified")
    assert "hold" not in str(model.certificate_)


@pytest.mark.parametrize("target", [{"risk": 0.1}, {"coverage": 0.9}])
def test_a_dropped_segment_is_named_once_and_stays_uncertified_until_it_is_back(target):
    model, (X, y) = rejector(by="region", **target).fit(*payments(3000)), payments(3000, seed=1)
    north = (X["region"] == "north").to_numpy()
    with pytest.warns(UserWarning, match=r"segments \['south'\], which are dropped"):
        model.recertify(X[north], y[north], label_probability=1)
    model.recertify(X[north], y[north], label_probability=1)
    assert set(model.decide(X[~north]).reason) == {"uncertified"}
    assert set(model.decide(X.assign(region="west")).reason) == {"epistemic"}
    assert model.recertify(X, y, label_probability=1).accept(X[~north]).mean() > 0.8


@pytest.mark.parametrize("forms", [(bool, int), (float, bool), ("boolean", "Int64")])
def test_a_segment_is_the_same_as_true_or_as_one(forms):
    X, y = payments(4000)
    fitted, asked = (X.assign(region=(X["region"] == "south").astype(form)) for form in forms)
    model = rejector(risk={0: 0.02, True: 0.04}, by="region").fit(fitted, y)
    assert (model.accept(asked) == model.accept(fitted)).all()
    assert model.accept(asked).mean() > 0.7


COSTS = [[0, 1], [2, 0]]
X, y, _ = two_gaussians(900)
X_new, y_new, _ = two_gaussians(900, seed=1)


@pytest.mark.parametrize(
    "change",
    [{"estimator": GaussianNB()}, {"estimator__logisticregression__C": 5}, {"measure": "entropy"}],
)
def test_recertify_refuses_options_that_describe_another_model(change):
    inner = make_pipeline(StandardScaler(), LogisticRegression())
    model = pickle.loads(pickle.dumps(RejectionClassifier(inner, risk=0.3).fit(X, y)))
    model.recertify(X_new, y_new, label_probability=1).set_params(**change)
    with pytest.raises(ValueError, match=f"^{min(change)} has changed since fit"):
        model.recertify(X_new, y_new, label_probability=1)
    model.fit(X, y).recertify(X_new, y_new, label_probability=1)


@pytest.mark.parametrize(
    "change",
    [
        {"estimator__func": LogisticRegression().fit(X, y).predict_proba},
        {"estimator__classes": [1, 0]},
        {"measure__cost": np.array([[0, 3], [1, 0]])},
    ],
)
def test_recertify_refuses_another_function_or_other_costs(change):
    inner = FunctionClassifier(GaussianNB().fit(X, y).predict_proba, [0, 1])
    model = RejectionClassifier(inner, risk=0.4, seen=False, measure=Wasserstein(cost=COSTS))
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    model.set_params(measure=Wasserstein(cost=np.array(COSTS)))  # The same costs.
    model.recertify(X_new, y_new, label_probability=1).set_params(**change)
    with pytest.raises(ValueError, match=f"^{min(change)} has changed since fit"):
        model.recertify(X_new, y_new, label_probability=1)


FROZEN = FrozenEstimator(GaussianNB().fit(X_new, y_new))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (RejectionClassifier(FROZEN), "group"),
        (RejectionClassifier(UncertaintyClassifier(FROZEN)), "sample_weights"),
        (RejectionClassifier(make_pipeline(FROZEN)), "frozenestimator__group"),
        (UncertaintyClassifier(FROZEN), "group"),
        (UncertaintyTransformer(FROZEN), "group"),
    ],
)
def test_a_frozen_model_swallows_no_misspelt_parameter(model, name):
    with pytest.raises(TypeError, match=f"got \\['{name}'\\], which nothing would use"):
        model.fit(X, y, **{name: np.arange(len(y))})
    model.fit(X, y, groups=np.arange(len(y)), sample_weight=np.ones(len(y)))


def test_a_promise_that_rests_on_a_test_that_cannot_see_into_the_model_says_so():
    opaque = FunctionClassifier(lambda X: FROZEN.predict_proba(X), FROZEN.classes_)
    model = RejectionClassifier(opaque, risk=0.3)
    with pytest.warns(UserWarning, match=r"seen=False.*X_train") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__
    # Warnings are errors here: either remedy ends it, and it is about promises and such models.
    model.fit(X, y, X_train=X_new, y_train=y_new).set_params(seen=False).fit(X, y)
    RejectionClassifier(opaque, coverage=0.8).fit(X, y)
    assert RejectionClassifier(FROZEN, risk=0.3).fit(X, y).certificate_.assumes_unseen


@pytest.mark.parametrize("target", [{"risk": 0.25}, {"recall": 0.8}, {"coverage": 0.7}])
def test_rows_without_a_label_do_not_calibrate(target):
    X, y, _ = two_gaussians(4000)
    partly = np.where(np.arange(4000) % 2, y, -1)
    model = RejectionClassifier(SelfTrainingClassifier(GaussianNB()), random_state=0, **target)
    assert model.fit(X, partly).accept(X_new).mean() > 0.6
    assert model.estimator_.estimator_.transduction_.shape == pytest.approx([3400], abs=2)
    with pytest.raises(ValueError, match="labelled rows only"):
        model.recertify(X_new, partly[:900], label_probability=1)
