"""A wrapped model beside the bare one, on the same rows."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from sklearn_wuq._labels._comparing import chance_of_error
from sklearn_wuq._labels._intervals import CONFIDENCE
from sklearn_wuq.metrics._tally import tally

# Coverage is compared at risks of these shares of the bare model's error rate.
ERROR_SHARES = (1 / 2, 1 / 4, 1 / 10)
# The bootstrap resamples random blocks of rows, counted in steps of rank. So it costs the same for
# any number of rows. Each of these numbers adds a few percent of noise to an interval's width.
N_BLOCKS, N_STEPS, N_RESAMPLES = 100, 100, 200


def compare(
    ours: np.ndarray, bare: np.ndarray, said: np.ndarray, shares: np.ndarray
) -> list[dict[str, Any]]:
    """Return log loss, AURC and coverages for both, with an interval for each difference.

    `ours` and `bare` are probabilities, `said` the positions of our labels, and `shares` each
    row's share of labels in each class.
    """
    # Labels that follow a rule or a cost are the user's choice, and hold for both.
    bare_said = bare.argmax(axis=1) if (said == ours.argmax(axis=1)).all() else said
    error = chance_of_error(shares, bare_said).mean()
    risks = [float(f"{share * error:.1g}") for share in ERROR_SHARES if error > 0]
    rng, n_blocks = np.random.RandomState(0), min(N_BLOCKS, len(said))
    block = rng.permutation(len(said)) % n_blocks
    draws = rng.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), N_RESAMPLES).astype(float)
    (first, first_drawn), (second, second_drawn) = (
        _figures(proba, labels, shares, risks, block, draws)
        for proba, labels in [(ours, said), (bare, bare_said)]
    )
    margins = ndtri(0.5 + CONFIDENCE / 2) * np.std(first_drawn - second_drawn, axis=1)
    names = ["log loss", "AURC", *(f"coverage at risk {risk:g}" for risk in risks)]
    lines = []
    for name, wrapped, alone, margin in zip(names, first, second, margins, strict=True):
        change = round(wrapped - alone, 9)
        is_better = (change > 0) == name.startswith("coverage")
        verdict = "unclear" if abs(change) <= margin else "better" if is_better else "worse"
        ends = {"change_low": change - margin, "change_high": change + margin}
        lines.append(
            {"figure": name, "wrapped": wrapped, "bare": alone, **ends, "verdict": verdict}
        )
    return lines


def _figures(
    proba: np.ndarray,
    said: np.ndarray,
    shares: np.ndarray,
    risks: list[float],
    block: np.ndarray,
    draws: np.ndarray,
) -> tuple[list[float], np.ndarray]:
    """Return one model's figures, and the same in each resample."""
    doubt, wrong = chance_of_error(proba, said), chance_of_error(shares, said)
    # As in scikit-learn's log loss. A label that is no class of the model counts for each alike.
    targets = shares + (1 - np.einsum("rk->r", shares))[:, None] / shares.shape[1]
    losses = -np.einsum("rk,rk->r", targets, np.log(np.maximum(proba, np.finfo(float).eps)))
    whole = tally(wrong, doubt, None)
    coverages = [_coverage(whole.rows, whole.errors, risk) for risk in risks]
    figures = [float(figure) for figure in (losses.mean(), whole.aurc(), *coverages)]

    cuts = whole.scores[whole.rows[1:].searchsorted(np.arange(1, N_STEPS) * len(said) / N_STEPS)]
    cells, size = block * N_STEPS + cuts.searchsorted(doubt), draws.shape[1] * N_STEPS
    rows, errors = (
        draws @ np.bincount(cells, values, size).reshape(-1, N_STEPS).cumsum(axis=1)
        for values in (None, wrong)
    )
    areas = (np.diff(rows, prepend=0) * errors / np.maximum(rows, 1)).sum(axis=1)
    means = np.array([draws @ np.bincount(block, losses), areas]) / rows[:, -1]
    return figures, np.array([*means, *(_coverage(rows, errors, risk) for risk in risks)])


def _coverage(rows: np.ndarray, errors: np.ndarray, risk: float) -> np.ndarray:
    """Return the largest share of rows whose error rate is within `risk`, from running totals."""
    return np.asarray(np.where(errors <= risk * rows, rows, 0).max(axis=-1) / rows[..., -1])
