import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_wuq import (
    BayesianLogisticRegression,
    Dirichlet,
    Empirical,
    RejectionClassifier,
    Uncertainty,
    UncertaintyClassifier,
)
from sklearn_wuq.plot import (
    DistributionDisplay,
    RiskCoverageDisplay,
    UncertaintyMapDisplay,
    UncertaintyScatterDisplay,
)
from tests.helpers import classes_data, mixed_frame

PRICES = np.array(["$5-$10", "$\\oops$", "_low", "high"])


def drawn_text(display):
    """Return the figure as SVG, where text stays text unless it was read as a formula."""
    with plt.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


@pytest.mark.parametrize("inner", [GaussianNB(), KNeighborsClassifier()])
@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_class_names_stay_text(inner, n_classes):
    X, codes = classes_data(100, n_classes)
    model = make_pipeline(UncertaintyClassifier(inner)).fit(X, PRICES[codes])
    text = drawn_text(DistributionDisplay.from_estimator(model, X, row=3))
    assert all(name in text for name in PRICES[n_classes == 2 : n_classes])
    text = drawn_text(
        UncertaintyMapDisplay.from_estimator(model, X, PRICES[codes], grid_resolution=5)
    )
    assert all(name in text for name in PRICES[:n_classes])


@pytest.mark.parametrize("display", [RiskCoverageDisplay, UncertaintyScatterDisplay])
def test_a_rejector_is_drawn_on_the_axes_given_and_can_be_redrawn(display):
    X, y = classes_data()
    _, ax = plt.subplots()
    shown = display.from_estimator(RejectionClassifier(GaussianNB()).fit(X, y), X, y, ax=ax)
    assert shown.ax_ is ax
    assert all([ax.get_xlabel(), ax.get_ylabel(), ax.get_legend()])
    assert shown.plot().ax_ is not ax


def test_risk_coverage_lines():
    scores = np.array([0.1, 0.2, 0.3, 0.4])
    uncertainty = Uncertainty(scores, -scores, 0 * scores)
    lines = RiskCoverageDisplay.from_predictions([0] * 4, [0, 0, 0, 1], uncertainty).lines_
    at_half = {name: np.interp(0.5, *line.get_data()) for name, line in lines.items()}
    expected = {"total": 0, "aleatoric": 0.5, "epistemic": 0.25, "random": 0.25, "oracle": 0}
    assert at_half == pytest.approx(expected)


def test_the_scatter_marks_errors_and_rejections():
    uncertainty = Uncertainty(*np.array([[0.1, 0.4, 0.5], [0.1, 0.4, 0.0], [0.0, 0.1, 0.5]]))
    ax = UncertaintyScatterDisplay.from_predictions(
        [0, 0, 0], [0, 1, 0], uncertainty, thresholds={"epistemic": 0.2}
    ).ax_
    points = {each.get_label(): each.get_offsets().tolist() for each in ax.collections}
    assert (points["wrong"], points["rejected"]) == ([[0.4, 0.1]], [[0, 0.5]])
    assert ax.patches[0].get_path().contains_points([[0.2, 0.3], [0.2, 0.1]]).tolist() == [
        True,
        False,
    ]


def test_a_density_is_that_of_the_second_class_and_may_have_a_prior():
    x, height = DistributionDisplay.from_predictions(Dirichlet([[4, 2]])).ax_.lines[0].get_data()
    assert_allclose(height, stats.beta(2, 4).pdf(x))
    model = BayesianLogisticRegression().fit([[0.0], [1.0]], [0, 1])
    assert "prior, mean 0.50" in drawn_text(
        DistributionDisplay.from_estimator(model, [[1]], prior=True)
    )
    with pytest.raises(ValueError, match="Pick a row"):
        DistributionDisplay.from_predictions(Dirichlet([[1, 1], [1, 1]]))


@pytest.mark.parametrize(("low", "high"), [(0.9988, 1), (0, 0), (1, 1), (0.4, 0.4), (0.2, 0.7)])
def test_a_histogram_spans_the_members_with_weight_and_has_no_gaps(low, high):
    p = np.r_[np.linspace(low, high, 16), 0, 1]
    belief = Empirical(np.c_[1 - p, p][None], weights=np.r_[np.full(16, 1 / 16), 0, 0])
    x, height = DistributionDisplay.from_predictions(belief).ax_.lines[0].get_data()
    assert 0 <= x[0] <= low <= high <= x[-1] <= 1
    assert np.ptp(x) == pytest.approx(max(high - low, 0.01))
    assert (height[1:-1] > 0).all()
    assert np.diff(x) @ height[1:] == pytest.approx(1)


def test_a_far_member_of_little_weight_leaves_a_narrow_belief_narrow():
    p = np.r_[np.linspace(0.9988, 1, 16), 0]
    belief = Empirical(np.c_[1 - p, p][None], weights=np.r_[np.full(16, 0.99 / 16), 0.01])
    x, height = DistributionDisplay.from_predictions(belief).ax_.lines[0].get_data()
    assert x[height > 1].min() == pytest.approx(0.99)


def test_the_title_names_the_row_and_a_map_of_all_columns_has_no_note():
    X, y = classes_data()
    model = UncertaintyClassifier(GaussianNB()).fit(X[:, :2], y)
    shown = DistributionDisplay.from_estimator(model, X[:, :2], row=3)
    assert shown.ax_.get_title() == "Row at position 3"
    assert not UncertaintyMapDisplay.from_estimator(model, X[:, :2], grid_resolution=3).note


def test_maps_share_a_scale_and_hold_other_columns_fixed():
    frame, labels = mixed_frame()
    model = UncertaintyClassifier(n_members=5, random_state=0).fit(frame, labels)
    shown = UncertaintyMapDisplay.from_estimator(
        model, frame, features=["count", "size"], grid_resolution=6
    )
    assert "Other columns are held" in drawn_text(shown)
    assert_allclose(np.ptp(shown.yy), 1.2 * (frame["size"].max() - frame["size"].min()))
    assert len({mesh.get_clim() for mesh in shown.meshes_}) == 1
    row = frame[:1].assign(
        count=shown.xx[2, 3], size=shown.yy[2, 3], colour=frame["colour"].mode()[0]
    )
    assert_allclose(
        [mesh.get_array()[2, 3] for mesh in shown.meshes_], np.ravel(model.predict_uncertainty(row))
    )


def test_matplotlib_is_imported_only_on_use():
    code = "import sys, sklearn_wuq.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_grid_of_a_map_keeps_the_dtypes_of_the_frame():
    class Spy(UncertaintyClassifier):
        def predict_uncertainty(self, X):
            grids.append(X)
            return super().predict_uncertainty(X)

    frame, labels = mixed_frame()
    days = (np.arange(len(frame)) + 19_000).astype("M8[D]").astype("M8[ns]")
    frame, grids = frame.astype({"colour": "category"}).assign(day=days), []
    model = Spy(n_members=2, random_state=0).fit(frame, labels)
    UncertaintyMapDisplay.from_estimator(model, frame, features=["day", "size"], grid_resolution=3)
    assert list(grids[-1].dtypes) == list(frame.dtypes)
    assert grids[-1]["day"].min() < days[0] < days[-1] < grids[-1]["day"].max()
    with pytest.raises(ValueError, match="'colour' does not hold numbers"):
        UncertaintyMapDisplay.from_estimator(model, frame, features=["colour", "size"])
