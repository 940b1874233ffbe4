"""`BayesianLogisticRegression`: logistic regression with a posterior over its coefficients.

The model is P(y = k | x) = softmax_k(x . coef_k + intercept_k), with independent normal priors of
mean zero on all parameters. Two classes have a single vector of coefficients, for the log-odds. The
posterior of the coefficients gives each row a second-order distribution over its probabilities.

`logistic_posterior.py` has the posterior's density, and `logistic_inference.py` approximates or
samples it. This module turns the result into members, in one of two ways. `LogisticSource` holds
draws of all coefficients. `NormalLogitSource` takes each row's log-odds for normal.
"""

import numbers
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from sklearn_wuq._estimators.base import DistributionClassifier
from sklearn_wuq._estimators.logistic_inference import (
    POINTS_PER_DIMENSION,
    PosteriorSummary,
    condense_draws,
    covariance_root,
    normal_draws,
    normal_points,
    summarise_posterior,
)
from sklearn_wuq._estimators.logistic_posterior import (
    Scaling,
    design_matrix,
    fit_scaling,
    logistic_posterior,
    to_original_units,
)
from sklearn_wuq._estimators.predictor import Predictor
from sklearn_wuq._members.base import Source, from_logits
from sklearn_wuq._members.bayesian import LinearSource
from sklearn_wuq._utils.blocks import check_memory, map_blocks
from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import check_labels, check_several_classes
from sklearn_wuq._utils.storage import FormatStampMixin, stored
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq._utils.validation import all_or_nothing, check_count, copy_input_description
from sklearn_wuq.distributions import Distribution, Empirical
from sklearn_wuq.measures._quantify import MeasureLike, bind_measure

# The most parameters that a model may have. The Hessian and the covariance are dense, so their
# memory grows with the square of this number, to 72 MB each, and factorising them with its cube.
MOST_PARAMETERS = 3000
# Up to FEW_PARAMETERS, the members are FEW_DRAWS support points of the coefficients. Against long
# reference runs, those are as accurate as 1,024 random draws. With more parameters, a normal
# distribution for each row's log-odds is more accurate.
FEW_PARAMETERS, FEW_DRAWS = 16, 192
# The fewest points that represent that normal distribution. It has few dimensions, so about a
# hundred are enough.
NORMAL_POINTS = 96
# The number of draws for the prior, and for a posterior to which neither shortcut applies. Plain
# draws need to be this many to be as accurate.
MANY_DRAWS = 1024
# With more classes than this, the covariance of a row's log-odds costs more than the draws that it
# saves.
MOST_NORMAL_CLASSES = 33


@stored
class LogisticSource(LinearSource):
    """Members that are draws of the coefficients, from the prior or from the posterior."""

    def encode(self, X: Table) -> Table:
        """Return the validated features, in which every member's logits are linear."""
        return _validated(self.model, X)


@stored
@dataclass
class NormalLogitSource(Source):
    """Members from a normal distribution of each row's log-odds, with the posterior's moments.

    The posterior has many dimensions, but a row's log-odds have one less than there are classes.
    A hundred well-placed points cover those better than a thousand draws of all coefficients. A
    member is then not one set of coefficients for all rows.

    A *vector* holds the coefficients of one class's log-odds against the first class.
    """

    #: The scaling of the features. The moments below are those of the scaled features' vectors.
    centre: np.ndarray
    scale: np.ndarray
    #: The posterior mean, as (feature, vector). The intercept is the last feature.
    mean: np.ndarray
    #: The posterior covariance between the vectors j >= k, as (feature, pair * feature).
    pairs: np.ndarray
    #: Standard normal points as (vector, member), followed by a row of ones.
    points: np.ndarray

    @property
    def code_size(self) -> int:
        return len(self.classes) ** 2

    def encode(self, X: Table) -> np.ndarray:
        """Return (row, logit, vector + 1) codes, for which the logits are ``codes @ points``.

        A row's codes are the Cholesky factor of its logits' covariance, followed by their mean.
        """
        X = _validated(self.model, X)
        width = self.pairs.shape[1]
        return map_blocks(
            self._encode, X, values_per_row=width, block_values=max(2**17, 64 * width)
        )[0]

    def _encode(self, X: Table) -> list[np.ndarray]:
        """Return the codes of one block of validated rows."""
        design = design_matrix(X, self.centre, self.scale)
        n_rows, width = design.shape
        n_vectors = self.mean.shape[1]
        # The logits j and k of a row x have the covariance x' C_jk x. The lower triangle is enough.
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
        """Return the members of a block of rows: the softmax of each point's logits."""
        logits = codes.transpose(1, 0, 2).reshape(-1, len(self.points)) @ self.points
        return from_logits(logits.reshape(-1, len(codes), self.n_members), self.classes)


class BayesianLogisticRegression(FormatStampMixin, DistributionClassifier):
    """Binary or multinomial logistic regression with normal priors on all its parameters.

    The posterior of the coefficients gives each row a second-order distribution over its class
    probabilities, so this classifier has :meth:`predict_uncertainty` without any wrapper. It suits
    few rows and a roughly linear truth. Nothing checks that the model is right, and unfamiliar rows
    are not detected. Wrap it in an :class:`UncertaintyClassifier` for both.

    With many rows for each parameter, the posterior is taken for normal, by a Laplace
    approximation that is first tested against the true gradients. Otherwise it is sampled by
    Hamiltonian Monte Carlo. `inference_` says which was used.

    The number of parameters may not exceed 3,000. It is ``n_features + 1``, times `n_classes` if
    there are more than two classes.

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
        How a distribution is summarised as total, aleatoric and epistemic uncertainty; see
        :func:`quantify`.
    n_members : int, default=None
        Number of posterior draws. Each member is then one set of coefficients for all rows, and
        prediction time grows with their number. None chooses 96 to 1,024 members. With more than
        16 parameters and no strong skew, those are not draws of the coefficients: they are placed
        for each row on a normal distribution with the posterior moments of its log-odds.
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
        Whether the posterior was sampled by Hamiltonian Monte Carlo, or taken for normal.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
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
    def fit(self, X: Table, y: Labels, sample_weight: ArrayLike | None = None) -> Self:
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
        # 1. Check the parameters and the data, and drop the rows without weight.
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

        # 2. Standardise the features that need it, and approximate or sample the posterior.
        unchanged = np.zeros(X.shape[1]), np.ones(X.shape[1])
        scaling = fit_scaling(X, weights) if self.standardize else unchanged
        design = design_matrix(X, *scaling)
        posterior = logistic_posterior(
            design, labels, len(self.classes_), weights, self.prior_scale
        )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        summary = summarise_posterior(posterior, self.n_members or 0, rng)

        # 3. Fix the members of the posterior and of the prior, so that predicting draws nothing.
        self._predictor = Predictor([], self._posterior_source(summary, scaling, rng))
        prior = normal_draws(self.n_members or MANY_DRAWS, n_vectors * design.shape[1], rng)
        self._prior: LogisticSource = self._source_from_draws(self.prior_scale * prior, scaling)

        # 4. Report the moments in the units of X.
        mean, self.covariance_ = posterior.moments_by_class(
            summary.mean, summary.covariance, to_original_units(*scaling)
        )
        self.coef_, self.intercept_ = mean[:, :-1], mean[:, -1]
        self.inference_ = "laplace" if summary.draws is None else "hmc"
        return self

    def predict_prior_distribution(self, X: Table) -> Distribution:
        """Return the distribution over each row's class probabilities under the prior alone.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numeric features, with no missing values.

        Returns
        -------
        Empirical
            The prior predictive distribution, to compare with :meth:`predict_distribution`.
        """
        self._check_fitted()
        return self._distribution(X, Predictor([], self._prior))

    def _count_vectors(self) -> int:
        """Return the number of coefficient vectors, and refuse a model that would be too large."""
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

    def _posterior_source(
        self, summary: PosteriorSummary, scaling: Scaling, rng: np.random.Generator
    ) -> Source:
        """Return the posterior's members: draws of the coefficients, or normal log-odds by row."""
        n_parameters, n_classes = len(summary.mean), len(self.classes_)
        if self.n_members is not None:
            n_draws = self.n_members
        elif n_parameters <= FEW_PARAMETERS:
            n_draws = FEW_DRAWS
        elif summary.is_far_from_normal or n_classes > MOST_NORMAL_CLASSES:
            n_draws = MANY_DRAWS if summary.draws is None else min(MANY_DRAWS, len(summary.draws))
        else:
            n_points = max(NORMAL_POINTS, POINTS_PER_DIMENSION * (n_classes - 1))
            points = normal_points(n_points, n_classes - 1, rng)
            return _normal_logit_source(
                self._input_stub(), scaling, summary.mean, summary.covariance, points
            )

        # These draws have mean zero, and hold log-odds against the first class.
        if summary.draws is None:
            draws = normal_points(n_draws, n_parameters, rng) @ covariance_root(summary.covariance)
        else:
            draws = condense_draws(summary.draws, n_draws, summary.covariance, rng)
        first_class = np.zeros((n_draws, self.n_features_in_ + 1))
        return self._source_from_draws(np.hstack([first_class, summary.mean + draws]), scaling)

    def _source_from_draws(self, draws: np.ndarray, scaling: Scaling) -> LogisticSource:
        """Return the source for (member, vector * feature) draws of the scaled coefficients.

        Each vector ends in its intercept. There is one vector for each class, or a single one for
        the log-odds of two classes.
        """
        vectors = draws.reshape(-1, self.n_features_in_ + 1) @ to_original_units(*scaling).T
        vectors = vectors.reshape(len(draws), -1, self.n_features_in_ + 1).T
        # The axes are (feature, vector, member), in the units of X.
        return LogisticSource.from_draws(self._input_stub(), vectors[:-1], vectors[-1].copy())

    def _input_stub(self) -> "BayesianLogisticRegression":
        """Return a model with only the classes and features, for a source to check rows against.

        A source that held this model itself would make a cycle, which skops cannot save.
        """
        stub = BayesianLogisticRegression()
        stub.classes_ = self.classes_
        copy_input_description(stub, self)
        return stub

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _normal_logit_source(
    model: Estimator, scaling: Scaling, mean: np.ndarray, covariance: np.ndarray, points: np.ndarray
) -> NormalLogitSource:
    """Arrange the posterior's moments in the layout that `NormalLogitSource` predicts from.

    `mean` and `covariance` are those of the flattened (vector, feature) coefficients, and `points`
    are (member, vector) standard normal points.
    """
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


def _validated(model: Estimator, X: Table) -> Table:
    """Check rows against the fitted features, and return them as float64, dense or CSR."""
    return validate_data(model, X, reset=False, accept_sparse="csr", dtype=np.float64)
