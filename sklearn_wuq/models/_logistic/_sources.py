"""Bayesian logistic regression's members, on the user's own features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq.distributions import Empirical
from sklearn_wuq.models._logistic._design import Scaling, design_matrix
from sklearn_wuq.sources._base import Source, from_logits
from sklearn_wuq.sources._linear import LinearSource


class LogisticSource(LinearSource):
    """Draws of the coefficients, from the prior or the posterior."""

    def encode(self, X: Any) -> Any:
        return _validated(self.model, X)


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

    def encode(self, X: Any) -> np.ndarray:
        """Return, per row and class, the logit's coefficients on the rows of `points`."""
        X, width = _validated(self.model, X), self.pairs.shape[1]
        return map_blocks(
            self._encode, X, values_per_row=width, block_values=max(2**17, 64 * width)
        )[0]

    def _encode(self, X: Any) -> list[np.ndarray]:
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


def normal_logits(
    model: Any, scaling: Scaling, mean: np.ndarray, covariance: np.ndarray, points: np.ndarray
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


def _validated(model: Any, X: Any) -> Any:
    return validate_data(model, X, reset=False, accept_sparse="csr", dtype=np.float64)
