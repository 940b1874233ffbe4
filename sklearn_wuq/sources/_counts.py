"""What models that count nearby training rows share."""

import numpy as np

from sklearn_wuq.distributions import Dirichlet
from sklearn_wuq.sources._base import Source


class CountSource(Source):
    """`encode` gives class counts; a prior worth one row, split evenly, makes a Dirichlet."""

    def expand(self, codes: np.ndarray) -> Dirichlet:
        return Dirichlet(codes + 1 / len(self.classes), classes=self.classes)
