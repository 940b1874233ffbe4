"""Several labels for a row tell noise from ignorance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_wuq import UncertaintyClassifier, cross_val_uncertainty
from tests.helpers import forest


def world(n_rows, hidden, seed, most=40):
    """The columns miss a part of the logit, which has the standard deviation `hidden`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    chance, counts = (
        expit(X[:, 0] + hidden * rng.normal(size=n_rows)),
        rng.integers(1, most, n_rows),
    )
    yes = rng.binomial(counts, chance)
    return X, pd.DataFrame({"yes": yes, "no": counts - yes}), chance


@pytest.mark.parametrize("family", [None, LogisticRegression()])
@pytest.mark.parametrize("hidden", [0.4, 1.5])
def test_the_spread_is_the_real_distance_from_the_truth(family, hidden):
    X, votes, _ = world(1000, hidden, 0)
    model = UncertaintyClassifier(family, random_state=0).fit(X, votes=votes)
    X, _, chance = world(3000, hidden, 1)
    said, proba, (total, aleatoric, epistemic), _ = model.assess(X)
    assert (model.classes_.tolist(), model.audit_.spread) == (["no", "yes"], "votes")
    assert total.mean() == pytest.approx(
        np.where(said == "yes", 1 - chance, chance).mean(), abs=0.02
    )
    assert aleatoric.mean() == pytest.approx(np.minimum(chance, 1 - chance).mean(), abs=0.025)
    assert epistemic.mean() == pytest.approx(np.abs(proba[:, 1] - chance).mean(), rel=0.25)


def test_the_model_learns_from_every_vote():
    X, votes, _ = world(200, 1, 0)
    model = UncertaintyClassifier(LogisticRegression(tol=1e-9)).fit(X, votes=votes)
    rows = np.r_[np.repeat(range(200), votes["yes"]), np.repeat(range(200), votes["no"])]
    peer = LogisticRegression(tol=1e-9).fit(X[rows], np.arange(len(rows)) < votes["yes"].sum())
    assert_allclose(model.estimator_.coef_, peer.coef_, atol=1e-5)


def test_one_vote_a_row_leaves_the_split_to_the_learning_curve():
    X, votes, _ = world(300, 1, 0, most=2)
    assert (
        UncertaintyClassifier(forest()).fit(X, votes=votes.to_numpy()).audit_.spread
        == "learning curve"
    )


def test_a_frozen_model_takes_a_frame_by_label_and_an_array_in_order():
    X, votes, _ = world(600, 1, 0)
    frozen = FrozenEstimator(LogisticRegression().fit(X[:300], votes[:300].idxmax(axis=1)))
    model = UncertaintyClassifier(frozen, seen=False)
    by_label = model.fit(X[300:], votes=votes[300:]).predict_uncertainty(X)
    in_order = model.fit(X[300:], votes=votes[300:].to_numpy()[:, ::-1]).predict_uncertainty(X)
    assert_allclose(by_label, in_order)
    with pytest.raises(ValueError, match="under its label"):
        model.fit(X, votes=votes.add_prefix("n_"))


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_row_s_votes_stay_on_one_side_in_cross_validation(is_routed):
    X, votes, chance = world(500, 3, 0)
    model = UncertaintyClassifier(random_state=0)
    with config_context(enable_metadata_routing=is_routed):
        found = cross_val_uncertainty(make_pipeline(StandardScaler(), model), X, votes=votes, cv=2)
        fits = cross_validate(
            model, X, votes.idxmax(axis=1), params={"votes": votes}, cv=2, return_estimator=True
        )
    assert found.total.mean() > 0.35 > 0.2 > np.minimum(chance, 1 - chance).mean()
    assert [each.audit_.n_rows for each in fits["estimator"]] == [250, 250]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda votes: votes / 7, "whole numbers"),
        (lambda votes: -votes, "whole numbers"),
        (lambda votes: votes[1:], "for each of the 50 rows"),
        (lambda votes: votes["yes"], "a column for each class"),
        (lambda votes: votes * (np.arange(50) != 3)[:, None], "Row 3 has no votes"),
    ],
)
def test_what_are_no_counts_is_refused(change, message):
    X, votes, _ = world(50, 1, 0)
    with pytest.raises(ValueError, match=message):
        UncertaintyClassifier().fit(X, votes=change(votes))


def test_a_model_that_takes_no_weights_is_refused_with_the_remedy():
    X, votes, _ = world(50, 1, 0)
    with pytest.raises(TypeError, match="FrozenEstimator"):
        UncertaintyClassifier(KNeighborsClassifier()).fit(X, votes=votes)


def test_weights_that_name_a_step_multiply_the_votes_too():
    X, votes, *_ = world(400, 1.0, 0)
    model = UncertaintyClassifier(make_pipeline(StandardScaler(), LogisticRegression()))
    weights = 1 + np.arange(400) % 2
    expected = model.fit(X, votes=votes, sample_weight=weights).predict_uncertainty(X)
    model.fit(X, votes=votes, logisticregression__sample_weight=weights)
    assert_allclose(model.predict_uncertainty(X), expected)


def test_no_rows_of_votes_are_refused_with_the_remedy():
    frozen = FrozenEstimator(LogisticRegression().fit(np.eye(2), [0, 1]))
    with pytest.raises(ValueError, match="Give labelled rows"):
        UncertaintyClassifier(frozen).fit(np.zeros((0, 2)), votes=np.zeros((0, 2)))


def test_a_few_extra_votes_do_not_pass_for_a_measurement():
    X, votes, _ = world(300, 1, 0, most=2)
    votes.iloc[:3] *= 2
    frozen = FrozenEstimator(LogisticRegression().fit(-X, np.where(X[:, 0] < 0, "yes", "no")))
    assert UncertaintyClassifier(frozen).fit(X, votes=votes).audit_.spread == "assumption"


@pytest.mark.parametrize("hidden", [0, 1.5])
def test_asking_again_after_a_disagreement_biases_nothing(hidden):
    """Rows get three votes, and six more unless those agree."""
    rng, (X, _, chance) = np.random.default_rng(1), world(5000, hidden, 0)
    first = rng.binomial(3, chance)
    more = 6 * (first % 3 > 0)
    yes = first + rng.binomial(more, chance)
    model = UncertaintyClassifier(LogisticRegression(), random_state=0)
    said, _, found, _ = model.fit(X, votes=np.c_[3 + more - yes, yes]).assess(X)
    assert found.total.mean() == pytest.approx(np.abs(said - chance).mean(), abs=0.012)
    assert found.aleatoric.mean() == pytest.approx(np.minimum(chance, 1 - chance).mean(), abs=0.02)
