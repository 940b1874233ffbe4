"""Members with a given mean, and a given spread of their logits."""

import numpy as np
from scipy.special import ndtri

from sklearn_wuq._fitting._lazy import lazy
from sklearn_wuq.distributions._members import Members

# Time grows with members times classes. The swaps for an odd cell divide this number.
DEFAULT_MEMBERS = 32


def draw_noise(n_classes: int, n_members: int | None, rng: np.random.RandomState) -> np.ndarray:
    """Return (class, member) normal quantiles, in which two classes differ with variance 1."""
    n_members = n_members or DEFAULT_MEMBERS
    quantiles = ndtri((np.arange(n_members) + 0.5) / n_members)
    quantiles /= quantiles.std()
    if n_classes == 2:
        return np.array([-quantiles, quantiles]) / 2
    tries = quantiles[rng.uniform(size=(30, n_classes, n_members)).argsort(axis=2)]
    correlations = tries @ tries.transpose(0, 2, 1)
    return tries[(correlations**4).sum(axis=(1, 2)).argmin()] / np.sqrt(2)


class SpreadMembers(Members):
    """Logit-normal members whose mean is exactly `proba`, so the mean never has to make them."""

    weights = None

    def __init__(self, proba: np.ndarray, spread: np.ndarray, noise: np.ndarray) -> None:
        self.proba, self.spread, self.noise = proba, spread, noise

    def mean(self) -> np.ndarray:
        return self.proba

    @lazy
    def values(self) -> np.ndarray:
        """Noise drags the mean towards even odds; rescaling the classes brings it back."""
        proba, n_members = np.add(self.proba.T, 1e-30, order="C"), self.noise.shape[1]
        values = np.einsum("r,km->krm", self.spread, self.noise)
        np.exp(values, out=values)
        # The probit approximation starts close, and a step of Sinkhorn's scaling comes closer.
        factors = proba ** np.sqrt(1 + np.pi / 8 * self.spread**2)
        inverse = np.reciprocal(np.einsum("kr,krm->rm", factors, values))
        factors = proba / np.einsum("krm,rm->kr", values, inverse)
        values *= np.reciprocal(np.einsum("kr,krm->rm", factors, values))
        # What is left is made up by a shift, after shrinking enough to keep all values positive.
        found = factors * np.einsum("krm->kr", values) / n_members
        kept = (proba / found).min(axis=0)
        values *= (factors * kept)[..., None]
        values += np.maximum(proba - kept * found, 0)[..., None]
        return values
