"""Does the novelty score find what is unfamiliar, and does novelty leave ordinary rows alone?

The part on text needs CLINC150 (S. Larson and others, 2019) in the folder that the environment
variable WUQ_DATA names: clinc150.csv.gz with the columns text, intent and split, and clinc150.npy
with the all-MiniLM-L6-v2 vector of each text, at length 1.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.contenders import families
from benchmarks.report import frame_table, gather
from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.metrics import ood_auroc

MULTICLASS = ["satimage", "texture", "optdigits", "vowel", "splice", "marketing", "movement_libras"]
# The defaults were chosen on these.
TUNED_ON = ["digits", "segment", "penbased", "letter", "vehicle", "wine", "iris"]
# The number of words, the length of a text, and how much topics differ.
TOPICS = [(100, 30, 0.8), (200, 40, 0.6), (1000, 60, 0.5), (2000, 40, 0.8), (5000, 30, 1.2)]


def new_class(name: str) -> Iterator[dict[str, Any]]:
    (X, y), (X_new, y_new) = datasets.split(name, 2500, 1500)
    for hidden in np.random.default_rng(0).permutation(y.max() + 1)[:4]:
        known, is_new = y != hidden, y_new == hidden
        model = UncertaintyClassifier(random_state=0).fit(X[known], y[known])
        _, aleatoric, epistemic = model.predict_uncertainty(X_new)
        scaler, novelty = StandardScaler().fit(X[known]), model.novelty_score(X_new)
        neighbours = NearestNeighbors(n_neighbors=3).fit(scaler.transform(X[known]))
        distance = neighbours.kneighbors(scaler.transform(X_new))[0].mean(axis=1)
        scores = {"novelty": novelty, "neighbours": distance, "EU": epistemic, "AU": aleatoric}
        aurocs = {kind: ood_auroc(is_new, score) for kind, score in scores.items()}
        yield {"set": name, **aurocs, "ordinary above .99": np.mean(novelty[~is_new] > 0.99)}


def changed_rows(name: str) -> Iterator[dict[str, Any]]:
    """Compare ordinary rows with and without novelty. Then move all columns, or break one."""
    rng = np.random.default_rng(0)
    (X, y), (X_new, y_new) = datasets.split(name, 1500, 1000)
    far = X_new + np.where(X_new < X.mean(axis=0), -8, 8) * X.std(axis=0)
    for family in ("forest", "booster", "logistic"):
        on, off = (
            UncertaintyClassifier(families(0)[family], novelty=novelty, random_state=0).fit(X, y)
            for novelty in ("auto", None)
        )
        losses = [log_loss(y_new, m.predict_proba(X_new), labels=m.classes_) for m in (on, off)]
        totals = [m.predict_uncertainty(X_new).total.mean() for m in (on, off)]
        misses = []
        for column in rng.permutation(X.shape[1])[:4]:
            for value in (-999, 1e6):
                broken = np.where(np.arange(X.shape[1]) == column, value, X_new)
                found = on.assess(broken)
                misses.append(abs(found.uncertainty.total.mean() - np.mean(found.labels != y_new)))
        yield {
            "set": name,
            "log loss, on / off": losses[0] / losses[1],
            "mean TU, on / off": totals[0] / totals[1],
            "far rows' EU / largest": on.predict_uncertainty(far).epistemic.mean()
            / (1 - 1 / (y.max() + 1)),
            "a broken column: TU's miss": np.mean(misses),
        }


def out_of_scope(kind: str) -> Iterator[dict[str, Any]]:
    """Train on CLINC150's training texts, and audit on its validation texts, both in scope."""
    data = datasets.from_folder("clinc150")
    y, is_out = data["intent"].to_numpy(object), (data["intent"] == "oos").to_numpy()
    train, held, test = ((data["split"] == part).to_numpy() for part in ("train", "val", "test"))
    train, held = train & ~is_out, held & ~is_out
    X, steps = data["text"].to_numpy(object), [TfidfVectorizer(), LogisticRegression(C=10)]
    if kind == "MiniLM":
        X, steps = datasets.embeddings()[2], [LogisticRegression(C=30)]
    bare = make_pipeline(*steps).fit(X[train], y[train])
    model = UncertaintyClassifier(FrozenEstimator(bare), random_state=0)
    model.fit(X[held], y[held], X_train=X[train], y_train=y[train])
    found, (old, new) = model.assess(X[test]), (X[train], X[test])
    if kind != "MiniLM":
        old, new = (bare[0].transform(each) for each in (old, new))
    scores = {
        "novelty": model.novelty_score(X[test]),
        "EU": found.uncertainty.epistemic,
        "top probability": -bare.predict_proba(X[test]).max(axis=1),
        "energy": -logsumexp(bare.decision_function(X[test]), axis=1),
        "nearest neighbour": NearestNeighbors(n_neighbors=1).fit(old).kneighbors(new)[0][:, 0],
    }
    if kind == "MiniLM":
        scores["relative Mahalanobis"] = relative_mahalanobis(old, y[train], new)
    inside = ~is_out[test]
    yield {
        "features": kind,
        **{name: ood_auroc(~inside, score) for name, score in scores.items()},
        "mean TU in scope": found.uncertainty.total[inside].mean(),
        "error": np.mean((found.labels != y[test])[inside]),
    }


def related_topics(n_words: int, length: int, contrast: float) -> Iterator[dict[str, Any]]:
    """Draw word counts of eleven topics that share their words. Three are left out of training."""
    rng = np.random.default_rng(0)
    odds = np.exp(contrast * rng.normal(size=(11, n_words))) / (np.arange(n_words) + 10)
    y = np.r_[rng.integers(8, size=1500), rng.integers(11, size=1500)]
    X = sparse.csr_array(rng.multinomial(length, (odds / odds.sum(axis=1, keepdims=True))[y]))
    for inner in (LogisticRegression(), MultinomialNB()):
        model = UncertaintyClassifier(inner, random_state=0).fit(X[:1500], y[:1500])
        top, is_new = model.estimator_.predict_proba(X[1500:]).max(axis=1), y[1500:] >= 8
        yield {
            "case": f"{n_words} words, {type(inner).__name__}",
            "novelty": ood_auroc(is_new, model.novelty_score(X[1500:])),
            "top probability": ood_auroc(is_new, -top),
        }


def relative_mahalanobis(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the least distance to a class's mean, less the distance to the mean of all rows."""

    def distances(labels: np.ndarray) -> np.ndarray:
        means = pd.DataFrame(X).groupby(labels).mean()
        values, vectors = np.linalg.eigh(np.cov((X - means.loc[labels].to_numpy()).T))
        root = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
        return euclidean_distances(new @ root, means.to_numpy() @ root, squared=True).min(axis=1)

    return distances(y) - distances(np.zeros(len(y)))


def run() -> None:
    for title, names in {"other sets": MULTICLASS, "the sets tuned on": TUNED_ON}.items():
        results = gather(new_class, [(name,) for name in names]).groupby("set", sort=False).mean()
        results.loc["mean"] = results.mean()
        frame_table(f"AUROC for a class left out of training, {title}", results)
    results = gather(changed_rows, [(name,) for name in datasets.REPORTED])
    frame_table("Changed rows, three families", results.groupby("set", sort=False).mean())
    results = gather(related_topics, TOPICS).set_index("case")
    frame_table("Word counts of related topics, AUROC", results)
    if datasets.embeddings():
        results = gather(out_of_scope, [("MiniLM",), ("TF-IDF",)])
        frame_table("Out-of-scope text, AUROC", results.set_index("features"))
