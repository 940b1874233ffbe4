"""Cross-validated calibration."""

from typing import Any

from sklearn.calibration import CalibratedClassifierCV

from sklearn_wuq.sources._ensemble import EnsembleSource


class CalibratedSource(EnsembleSource):
    """One calibrated classifier per fold. A frozen base or ensemble=False gives only one."""

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, CalibratedClassifierCV) and len(model.calibrated_classifiers_) > 1

    @property
    def members(self) -> list[Any]:
        return list(self.model.calibrated_classifiers_)
