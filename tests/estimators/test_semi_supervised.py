"""To a semi-supervised model, -1 means unlabelled. To any other, it is a label."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import validation_report
from tests.helpers import two_gaussians

X, y, _ = two_gaussians(1000)
X_new, y_new, _ = two_gaussians(3000, seed=1)
PARTLY = np.where(np.arange(1000) % 5 < 3, -1, y)
SELF_TRAINING = SelfTrainingClassifier(GaussianNB())


@pytest.mark.parametrize(
    "inner",
    [
        SELF_TRAINING,
        make_pipeline(StandardScaler(), LabelSpreading(gamma=5)),
        FrozenEstimator(
            SelfTrainingClassifier(GaussianNB()).fit(X_new[:300], np.r_[-1, y_new[1:300]])
        ),
    ],
)
def test_total_uncertainty_is_the_error_rate(inner):
    model = UncertaintyClassifier(inner, random_state=0).fit(X, PARTLY)
    assert (model.audit_.n_rows, model.audit_.n_out_of_scope) == (400, 0)
    total = model.predict_uncertainty(X_new).total.mean()
    assert total == pytest.approx(1 - model.score(X_new, y_new), abs=0.04)


def test_the_model_still_learns_from_the_unlabelled_rows():
    model = UncertaintyClassifier(SELF_TRAINING).fit(X, PARTLY)
    assert model.estimator_.estimator_.class_count_.sum() > 400


def test_minus_one_is_a_class_of_other_models():
    model = UncertaintyClassifier(GaussianNB()).fit(X, 2 * y - 1)
    assert model.audit_.n_rows == 1000


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array(["no", "yes", -1], dtype=object)[PARTLY], "Number the classes"),
        (np.full(1000, -1), "Every label is -1"),
    ],
)
def test_labels_that_cannot_be_used_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        UncertaintyClassifier(SELF_TRAINING).fit(X, labels)


def test_a_report_does_not_count_unlabelled_rows_as_errors():
    model = UncertaintyClassifier(SELF_TRAINING).fit(X, PARTLY)
    with pytest.raises(ValueError, match="labelled rows only"):
        validation_report(model, X_new, np.where(np.arange(3000) % 2, y_new, -1))
