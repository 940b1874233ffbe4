"""The pipeline behind the default model."""

from typing import Any

from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline

from sklearn_wuq.models._default._encoder import TableEncoder


def default_model(n_jobs: int | None) -> Pipeline:
    """Return the unfitted pipeline that `estimator=None` stands for."""
    return Pipeline([("encode", TableEncoder()), ("forest", RandomForestClassifier(n_jobs=n_jobs))])


def default_params(params: dict[str, Any]) -> dict[str, Any]:
    """Name the fit parameters for that pipeline, which is fitted with metadata routing off."""
    shared = (name for name in ("sample_weight", "groups") if params.get(name) is not None)
    return params | {f"encode__{name}": params[name] for name in shared}
