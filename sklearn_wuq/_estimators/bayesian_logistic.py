"""Logistic regression with a posterior over its coefficients.

Bayesian logistic regression's members, on the user's own features.
"""

import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from sklearn_wuq._estimators.base import DistributionClassifier
from sklearn_wuq._estimators.logistic_inference import (
    POINTS_PER_DIMENSION,
    Inference,
    condense,
    covariance_root,
    infer,
    normal_draws,
    normal_points,
)
from sklearn_wuq._estimators.logistic_posterior import (
    Scaling,
    design_matrix,
    logistic_posterior,
    off_scale,
    to_original,
)
from sklearn_wuq._estimators.predictor import Predictor
from sklearn_wuq._members.base import Source, from_logits
from sklearn_wuq._members.bayesian import LinearSource
from sklearn_wuq._utils.blocks import check_memory, map_blocks
from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import check_labels, check_several_classes
from sklearn_wuq._utils.storage import FormatStampMixin, stored
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq._utils.validation import all_or_nothing, check_count, copy_input_description
from sklearn_wuq.distributions import Distribution, Empirical
from sklearn_wuq.measures._quantify import MeasureLike, bind_measure

MOST_PARAMETERS = 3000
# Against long reference runs, 192 well-placed draws are as accurate as 1,024 random ones up to
# this many parameters. Beyond it a normal distribution for each row's log-odds is more accurate.
FEW_PARAMETERS, FEW_DRAWS = 16, 192
NORMAL_POINTS, MANY_DRAWS = 96, 1024
# Beyond this, a row's covariance costs more than the draws that it saves.
MOST_NORMAL_CLASSES = 33


@stored
class LogisticSource(LinearSource):
    """Draws of the coefficients, from the prior or the posterior."""

    def encode(self, X: Table) -> Any:
        return _validated(self.model, X)


@stored
@dataclass
class NormalLogitSource(Source):
    """Each row's log-odds as a normal distribution, with the posterior's mean and covariance.

    The posterior has many dimensions, but a row's log-odds have one less than there are classes.
    A hundred well-placed points cover those better than a thousand draws of all coefficients.
    """

    #: The scaling of the features, whose coefficients have the moments below.
    centre: np.ndarray
    scale: np.ndarray
    #: Shapes (feature, vector), and (feature, pair of vectors * feature) for the covariance.
    mean: np.ndarray
    pairs: np.ndarray
    #: Standard normal points as (vector, member), followed by a row of ones.
    points: np.ndarray

    @property
    def code_size(self) -> int:
        return len(self.classes) ** 2

    def encode(self, X: Table) -> np.ndarray:
        """Return, per row and class, the logit's coefficients on the rows of `points`."""
        X, width = _validated(self.model, X), self.pairs.shape[1]
        return map_blocks(
            self._encode, X, values_per_row=width, block_values=max(2**17, 64 * width)
        )[0]

    def _encode(self, X: Table) -> list[np.ndarray]:
        design = design_matrix(X, self.centre, self.scale)
        (n_rows, width), n_vectors = design.shape, self.mean.shape[1]
        products = (design @ self.pairs).reshape(n_rows, -1, width)
        dense = design.toarray() if sparse.issparse(design) else design
        covariance = np.zeros((n_rows, n_vectors, n_vectors))
        covariance[:, np.tri(n_vectors, dtype=bool)] = np.einsum("rpw,rw->rp", products, dense)
        # Beyond two classes, the first has a logit of its own, which is zero.
        codes = np.zeros((n_rows, n_vectors + (n_vectors > 1), n_vectors + 1))
        codes[:, -n_vectors:, :-1] = np.linalg.cholesky(covariance)
        codes[:, -n_vectors:, -1] = design @ self.mean
        return [codes]

    def expand(self, codes: np.ndarray) -> Empirical:
        logits = codes.transpose(1, 0, 2).reshape(-1, len(self.points)) @ self.points
        return from_logits(logits.reshape(-1, len(codes), self.n_members), self.classes)


class BayesianLogisticRegression(FormatStampMixin, DistributionClassifier):
    """Binary or multinomial logistic regression with normal priors on all its parameters.

    Its size is limited: ``n_features + 1``, times `n_classes` beyond two classes, may not
    exceed 3,000.

    Parameters
    ----------
    prior_scale : float, default=1.5
        Standard deviation of the zero-mean prior on each intercept and coefficient.
    standardize : bool, default=True
        A prior on coefficients presumes features of about unit scale. If True, a feature
        whose spread is outside 0.2 to 5, or whose mean is more than 2 spreads from zero, has
        the prior on its standardised coefficient. The median and the median absolute deviation
        stand in where a heavy tail or an outlier inflates the standard deviation. If False, all
        features are taken as they are.
    measure : str or callable, default="wasserstein"
        How a distribution becomes three numbers; see :func:`quantify`.
    n_members : int, default=None
        Number of posterior draws; each member is then one set of coefficients for all rows.
        Prediction time grows with it. None chooses 96 to 1,024 members. With more than 16
        parameters and no strong skew, they are placed for each row on a normal distribution
        with the posterior mean and covariance of its log-odds.
    n_jobs : int, default=None
        Number of threads that predict.
    random_state : int, RandomState or None, default=None
        Seed of the draws, which are fixed during `fit`.
    verbose : int, default=0
        Show a progress bar on long predictions. Needs tqdm.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        Posterior mean of the coefficients, in the units of X.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Posterior mean of the intercepts.
    covariance_ : ndarray of shape (n_parameters, n_parameters)
        Posterior covariance of ``np.column_stack([coef_, intercept_]).ravel()``.
    inference_ : {"hmc", "laplace"}
        Whether the draws came from Hamiltonian Monte Carlo or from a normal approximation,
        which is used where there are many rows and it fits.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if X had any.

    See Also
    --------
    UncertaintyClassifier : Uncertainty for any classifier, checked on held-out rows.
    sklearn_wuq.plot.DistributionDisplay : Draw one row's distribution.

    Examples
    --------
    Four rows leave the probability wide open; four hundred pin it down.

    >>> from sklearn_wuq import BayesianLogisticRegression
    >>> X, y = [[-1], [-1], [1], [1]], [0, 1, 0, 1]
    >>> for copies in (1, 100):
    ...     model = BayesianLogisticRegression(random_state=0).fit(X * copies, y * copies)
    ...     print(model.predict_uncertainty([[1]]).epistemic.round(1))
    [0.2]
    [0.]
    """

    def __init__(
        self,
        *,
        prior_scale: float = 1.5,
        standardize: bool = True,
        measure: MeasureLike = "wasserstein",
        n_members: int | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.prior_scale = prior_scale
        self.standardize = standardize
        self.measure = measure
        self.n_members = n_members
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Compute the posterior, and draw from it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numeric features, with no missing values.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many observations each row stands for. Larger weights mean more evidence.

        Returns
        -------
        self : BayesianLogisticRegression
            The fitted estimator.
        """
        if self.n_members is not None:
            check_count(self.n_members, "n_members", 2)
        if not isinstance(self.prior_scale, numbers.Real) or not 0 < self.prior_scale < np.inf:
            raise ValueError(f"prior_scale must be a positive number, got {self.prior_scale!r}.")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        self.classes_, labels = np.unique(check_labels(X, y), return_inverse=True)
        check_several_classes(self.classes_)
        bind_measure(self.measure, self.classes_)
        weights = check_weights(sample_weight, len(labels))
        n_vectors = self._count_vectors()
        if not weights.all():
            X, labels, weights = X[weights > 0], labels[weights > 0], weights[weights > 0]

        unchanged = np.zeros(X.shape[1]), np.ones(X.shape[1])
        scaling = off_scale(X, weights) if self.standardize else unchanged
        design, back = design_matrix(X, *scaling), to_original(*scaling)
        posterior = logistic_posterior(
            design, labels, len(self.classes_), weights, self.prior_scale
        )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        found = infer(posterior, self.n_members or 0, rng)

        self._predictor = Predictor([], self._members(found, scaling, rng))
        prior = normal_draws(self.n_members or MANY_DRAWS, n_vectors * design.shape[1], rng)
        self._prior: LogisticSource = self._from_draws(self.prior_scale * prior, scaling)
        mean, self.covariance_ = posterior.by_class(found.mean, found.covariance, back)
        self.coef_, self.intercept_ = mean[:, :-1], mean[:, -1]
        self.inference_ = "laplace" if found.draws is None else "hmc"
        return self

    def predict_prior_distribution(self, X: Table) -> Distribution:
        """Return the belief about each row's class probabilities before any label was seen.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows.

        Returns
        -------
        Empirical
            The prior predictive distribution, to compare with :meth:`predict_distribution`.
        """
        self._check_fitted()
        return self._distribution(X, Predictor([], self._prior))

    def _members(self, found: Inference, scaling: Scaling, rng: np.random.Generator) -> Source:
        """Choose how to turn the posterior into members."""
        size, n_classes = len(found.mean), len(self.classes_)
        if self.n_members is not None:
            n_draws = self.n_members
        elif size <= FEW_PARAMETERS:
            n_draws = FEW_DRAWS
        elif found.is_lopsided or n_classes > MOST_NORMAL_CLASSES:
            n_draws = MANY_DRAWS if found.draws is None else min(MANY_DRAWS, len(found.draws))
        else:
            n_points = max(NORMAL_POINTS, POINTS_PER_DIMENSION * (n_classes - 1))
            points = normal_points(n_points, n_classes - 1, rng)
            return normal_logits(self._outline(), scaling, found.mean, found.covariance, points)
        if found.draws is None:
            draws = normal_points(n_draws, size, rng) @ covariance_root(found.covariance)
        else:
            draws = condense(found.draws, n_draws, found.covariance, rng)
        first_class = np.zeros((n_draws, self.n_features_in_ + 1))
        return self._from_draws(np.hstack([first_class, found.mean + draws]), scaling)

    def _from_draws(self, draws: np.ndarray, scaling: Scaling) -> LogisticSource:
        vectors = draws.reshape(-1, self.n_features_in_ + 1) @ to_original(*scaling).T
        vectors = vectors.reshape(len(draws), -1, self.n_features_in_ + 1).T
        return LogisticSource.from_draws(self._outline(), vectors[:-1], vectors[-1].copy())

    def _outline(self) -> "BayesianLogisticRegression":
        """Return a model with only the classes and features, for a source to check rows against.

        A source that held this model would make a cycle, which skops cannot save.
        """
        outline = BayesianLogisticRegression()
        outline.classes_ = self.classes_
        copy_input_description(outline, self)
        return outline

    def _count_vectors(self) -> int:
        n_vectors = 1 if len(self.classes_) == 2 else len(self.classes_)
        size = n_vectors * (self.n_features_in_ + 1)
        if size > MOST_PARAMETERS:
            raise ValueError(
                f"{self.n_features_in_:,} features and {len(self.classes_)} classes make {size:,} "
                f"parameters; the limit is {MOST_PARAMETERS:,}. Reduce the features first, with "
                "TruncatedSVD or SelectKBest, or use UncertaintyClassifier(MultinomialNB())."
            )
        check_memory((8 * (self.n_members or MANY_DRAWS), size))
        return n_vectors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def normal_logits(
    model: Estimator, scaling: Scaling, mean: np.ndarray, covariance: np.ndarray, points: np.ndarray
) -> NormalLogitSource:
    """Lay out the posterior's moments, and (member, vector) standard normal points."""
    mean = mean.reshape(points.shape[1], -1).T
    width, n_vectors = mean.shape
    first, second = np.tril_indices(n_vectors)
    pairs = covariance.reshape(n_vectors, width, n_vectors, width)[first, :, second]
    # Rounding must not make a row's covariance indefinite.
    pairs[first == second] *= 1 + 1e-12 * np.eye(width)
    pairs = np.ascontiguousarray(pairs.transpose(1, 0, 2)).reshape(width, -1)
    points = np.vstack([points.T, np.ones(len(points))])
    return NormalLogitSource(
        model, model.classes_, *scaling, mean, pairs, points, n_members=points.shape[1]
    )


def _validated(model: Estimator, X: Table) -> Any:
    return validate_data(model, X, reset=False, accept_sparse="csr", dtype=np.float64)
