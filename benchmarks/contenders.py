"""The models compared in the quality benchmarks."""

from typing import Any

from catboost import CatBoostClassifier
from sklearn.ensemble import RandomForestClassifier

from sklearn_wuq import UncertaintyClassifier


def contenders(seed: int) -> dict[str, Any]:
    """The two peers go through the wrapper untouched, so only their distributions differ."""
    forest = RandomForestClassifier(random_state=seed)
    catboost = CatBoostClassifier(
        iterations=300,
        depth=5,
        posterior_sampling=True,
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    return {
        "default": UncertaintyClassifier(random_state=seed),
        "wrapped forest": UncertaintyClassifier(forest),
        "plain forest": UncertaintyClassifier(forest, smoothing=None, novelty=None),
        "CatBoost": UncertaintyClassifier(catboost, novelty=None),
    }
