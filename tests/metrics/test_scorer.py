import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    cross_validate,
    learning_curve,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from sklearn_wuq import RejectionClassifier, UncertaintyClassifier
from sklearn_wuq.measures import Wasserstein
from sklearn_wuq.metrics import (
    accuracy_at_coverage,
    augrc,
    aurc,
    calibration_error,
    error_auroc,
    make_uncertainty_scorer,
)
from tests.helpers import forest, two_gaussians

X, y, _ = two_gaussians(600)
WEIGHTS = np.arange(600) % 3
MODEL = UncertaintyClassifier(GaussianNB(), random_state=0).fit(X, y)


def test_a_list_gives_every_score_with_its_sign_from_one_pass():
    said, (total, _, epistemic) = MODEL.predict(X), MODEL.predict_uncertainty(X)
    ranking, weighted = (y, said, epistemic), {"sample_weight": WEIGHTS}
    costs = np.where(epistemic > 0.02, 0.02, said != y)
    expected = {
        "neg_aurc": -aurc(*ranking, **weighted),
        "neg_augrc": -augrc(*ranking, **weighted),
        "error_auroc": error_auroc(*ranking, **weighted),
        "accuracy_at_coverage": accuracy_at_coverage(*ranking, coverage=0.6, **weighted),
        "neg_calibration_error": -calibration_error(y, said, total, **weighted),
        "neg_mean_uncertainty": -np.average(epistemic, weights=WEIGHTS),
        "neg_mean_total": -np.average(total, weights=WEIGHTS),
        "neg_rejection_cost": -np.average(costs, weights=WEIGHTS),
    }
    scorer = make_uncertainty_scorer(list(expected), kind="epistemic", coverage=0.6, cost=0.02)
    calls = []
    counted = make_pipeline(FunctionTransformer(lambda rows: calls.append(1) or rows), MODEL)
    assert pickle.loads(pickle.dumps(scorer))(counted, X, y, **weighted) == pytest.approx(expected)
    assert len(calls) == 1


def test_the_cost_of_rejection_picks_chow_s_threshold():
    scoring = make_uncertainty_scorer("neg_rejection_cost", cost=0.2)
    grid = {"threshold": [0.01, 0.2, 0.5]}
    search = GridSearchCV(RejectionClassifier(MODEL), grid, scoring=scoring).fit(X, y)
    assert search.best_params_ == {"threshold": 0.2}


@pytest.mark.parametrize(
    "scoring",
    [
        make_uncertainty_scorer(["neg_aurc", "accuracy"]),
        {"neg_aurc": make_uncertainty_scorer("neg_aurc"), "accuracy": "accuracy"},
    ],
)
def test_weighted_searches_score_with_the_weights(scoring):
    split = [(np.arange(300), np.arange(300, 600))]
    search = GridSearchCV(MODEL, {}, scoring=scoring, refit="neg_aurc", cv=split)
    search.fit(X, y, sample_weight=WEIGHTS)
    model = search.best_estimator_.fit(X[:300], y[:300], sample_weight=WEIGHTS[:300])
    ranking = y[300:], model.predict(X[300:]), model.predict_uncertainty(X[300:]).total
    assert search.best_score_ == pytest.approx(-aurc(*ranking, sample_weight=WEIGHTS[300:]))


def test_weights_are_routed():
    scorer = make_uncertainty_scorer("neg_aurc")
    with config_context(enable_metadata_routing=True):
        model = UncertaintyClassifier(GaussianNB().set_fit_request(sample_weight=False))
        split = [(np.arange(600),) * 2]
        result = cross_validate(
            model,
            X,
            y,
            cv=split,
            scoring=scorer,
            params={"sample_weight": WEIGHTS},
            return_estimator=True,
        )
    assert result["test_score"][0] == scorer(result["estimator"][0], X, y, WEIGHTS)


def test_a_learning_curve_shows_epistemic_falling():
    scoring = make_uncertainty_scorer("neg_mean_epistemic")
    _, _, scores = learning_curve(MODEL, X, y, train_sizes=[30, 120, 400], cv=3, scoring=scoring)
    assert (np.diff(scores.mean(axis=1)) > 0).all()


def test_permutation_importance_finds_the_useful_feature():
    scoring = make_uncertainty_scorer(["neg_aurc", "error_auroc"])
    result = permutation_importance(MODEL, X, y, scoring=scoring, random_state=0)
    useful, useless = result["neg_aurc"].importances_mean
    assert useful > 0.3 > 0.02 > abs(useless)


def test_plain_classifiers_are_scored():
    plain, new = LogisticRegression().fit(X, y), two_gaussians(600, 1)[:2]
    expected = -aurc(y, plain.predict(X), plain.predict_proba(X).min(axis=1))
    assert make_uncertainty_scorer("neg_aurc")(plain, X, y) == pytest.approx(expected)
    total = make_uncertainty_scorer("neg_mean_total")
    assert -total(LinearSVC().fit(X, y), *new) == pytest.approx(0.16, abs=0.05)  # The Bayes error.


@pytest.mark.parametrize(
    "scorer",
    [
        make_uncertainty_scorer("neg_mean_aleatoric"),
        make_uncertainty_scorer(["accuracy", "neg_aurc"], kind="epistemic"),
    ],
)
def test_the_split_of_a_plain_classifier_is_refused(scorer):
    with pytest.raises(TypeError, match=r"Score UncertaintyClassifier\(model\)"):
        scorer(forest().fit(X, y), X, y)


def test_a_label_that_the_probabilities_dispute_is_among_the_least_sure():
    eager = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(X, y)
    said = eager.predict(X)
    expected = -aurc(y, said, 1 - eager.predict_proba(X)[np.arange(600), said])
    assert make_uncertainty_scorer("neg_aurc")(eager, X, y) == pytest.approx(expected)


def test_errors_cost_what_the_measure_or_the_scorer_says():
    matrix = np.array([[0, 1], [5, 0]])
    model = UncertaintyClassifier(GaussianNB(), measure=Wasserstein(cost=matrix)).fit(X, y)
    rejector = RejectionClassifier(FrozenEstimator(model), threshold=0.7).fit(X, y)
    losses, total = matrix[y, model.predict(X)], model.predict_uncertainty(X).total
    scorer = make_uncertainty_scorer("neg_rejection_cost", cost=0.4)
    assert scorer(model, X, y) == pytest.approx(-np.where(total > 0.4, 0.4, losses).mean())
    assert scorer(rejector, X, y) == pytest.approx(-np.where(total > 0.7, 0.4, losses).mean())

    frame = pd.DataFrame([[0, 5], [1, 0]], index=[1, 0], columns=[1, 0])
    said, p = MODEL.predict(X), MODEL.predict_proba(X)[:, 1]
    costs = np.where(np.where(said, 1 - p, 5 * p) > 0.4, 0.4, matrix[y, said])
    scorer = make_uncertainty_scorer("neg_rejection_cost", cost=0.4, cost_matrix=frame)
    assert scorer(MODEL, X, y) == pytest.approx(-costs.mean())


def test_calibration_is_scored_on_the_chance_of_an_error_under_any_measure():
    scorer, flipped = make_uncertainty_scorer("neg_calibration_error"), y ^ (WEIGHTS == 0)
    by_entropy = UncertaintyClassifier(GaussianNB(), measure="entropy").fit(X, y)
    for model in (by_entropy, LogisticRegression().fit(X, y)):
        said = model.predict(X)
        stated = 1 - model.predict_proba(X)[np.arange(600), said]
        assert -scorer(model, X, flipped) == pytest.approx(calibration_error(flipped, said, stated))
        assert -scorer(model, X, flipped) > 0.1


def test_a_fold_without_errors_is_no_nan():
    assert make_uncertainty_scorer("error_auroc")(MODEL, X, MODEL.predict(X)) == 1


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("aurc", {}, "neg_aurc"),
        ([], {}, "metric must"),
        ("neg_aurc", {"kind": "noise"}, "kind must"),
        ("neg_aurc", {"coverage": 0.5}, "no parameter"),
        ("accuracy_at_coverage", {"coverage": 80}, "coverage must"),
        ("neg_rejection_cost", {}, "needs cost"),
        ("neg_rejection_cost", {"cost": 1, "cost_matrix": [[1, 1], [1, 0]]}, "zero diagonal"),
    ],
)
def test_mistakes_surface_before_a_search_can_hide_them(metric, options, message):
    with pytest.raises(ValueError, match=message):
        make_uncertainty_scorer(metric, **options)
