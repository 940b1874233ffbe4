"""Are AU and EU right where many outcomes a row show the truth, and do votes improve them?

The real sets are votes_flights, votes_families and votes_batting, in the folder that the
environment variable WUQ_DATA names; see `datasets.votes` for their columns.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier

from benchmarks import datasets, known_truth
from benchmarks.report import frame_table, gather
from benchmarks.synthetic import draw_labels
from sklearn_wuq import UncertaintyClassifier

MODELS = {
    "default": None,
    "booster": LGBMClassifier(n_estimators=60, num_leaves=8, n_jobs=1, verbose=-1),
}


def against_votes(model: Any, X: np.ndarray, votes: np.ndarray) -> dict[str, float]:
    X, votes = X[votes.sum(axis=1) > 1], votes[votes.sum(axis=1) > 1]
    belief, (said, proba, (total, _, _), _) = model.predict_distribution(X), model.assess(X)
    counts, rows = votes.sum(axis=1), np.arange(len(X))
    shares = votes / counts[:, None]
    real = ((shares - proba) ** 2 - shares * (1 - shares) / (counts[:, None] - 1)).sum(axis=1)
    claimed = (((belief.probabilities - proba[:, None]) ** 2).sum(2) * belief.weights).sum(axis=1)
    is_top = claimed > np.quantile(claimed, 0.9)
    # The truth is not known exactly, so the interval is that of the votes which the belief expects.
    rng, draws = np.random.default_rng(0), belief.sample(200, random_state=0)[rows, :, said]
    expected = rng.binomial(counts[:, None], draws.clip(0, 1)) + rng.random(draws.shape)
    ranks = (expected < (votes[rows, said] + rng.random(len(X)))[:, None]).mean(axis=1)
    return {
        "spread ratio": np.sqrt(claimed.mean() / real.mean()),
        "top tenth": np.sqrt(claimed[is_top].mean() / real[is_top].mean()),
        "interval": np.mean(np.abs(ranks - 0.5) < 0.45),
        "TU gap": np.mean(total - 1 + shares[rows, said]),
        "rank correlation of EU and distance": np.corrcoef(
            claimed.argsort().argsort(), real.argsort().argsort()
        )[0, 1],
    }


def real(name: str, seed: int) -> Iterator[dict[str, Any]]:
    (X, votes), new = datasets.votes(name, seed)
    y = draw_labels(votes / votes.sum(axis=1, keepdims=True), np.random.default_rng(seed))
    for family, estimator in MODELS.items():
        for given, labels in {"one label": {"y": y}, "votes": {"votes": votes}}.items():
            model = UncertaintyClassifier(estimator, random_state=seed).fit(X, **labels)
            yield {"case": f"{given}, {name}, {family}", **against_votes(model, *new)}


def known(index: int) -> Iterator[dict[str, Any]]:
    X, truth, n, rng = known_truth.world(index)
    for count in (1, 5, 50):
        votes = rng.multinomial(count, truth[:n])
        votes[: truth.shape[1]] = count * np.eye(truth.shape[1])  # Every class must occur.
        model = UncertaintyClassifier(MODELS["booster"], random_state=0).fit(X[:n], votes=votes)
        ratio = against_votes(model, X[n:], rng.multinomial(1000, truth[n:]))["spread ratio"]
        yield {"votes a row": count, **known_truth.figures(model, X, truth), "spread ratio": ratio}


def run() -> None:
    results = gather(known, [(index,) for index in range(12)])
    frame_table("Known truth", known_truth.means(results, "votes a row"))
    tasks = [(n, seed) for n in datasets.VOTES if datasets.votes(n, 0) for seed in (1000, 1001)]
    if tasks:
        frame_table("Real votes", gather(real, tasks).groupby("case").mean())
