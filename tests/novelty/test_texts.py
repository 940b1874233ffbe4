"""Text that the model has no words for is ignorance, not noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from sklearn_wuq import UncertaintyClassifier, predict_uncertainty


def corpus(n_texts, seed):
    """Each of six topics draws two words from its own few, and five from a long common tail."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(6, size=n_texts)
    words = np.c_[(topics[:, None] * 10 + rng.integers(14, size=(n_texts, 2))) % 60]
    words = np.c_[words, 60 + rng.zipf(1.4, (n_texts, 5))]
    return [" ".join(f"w{word}" for word in row) for row in words], topics


TEXTS, TOPICS = corpus(900, 0)
NEW, NEW_TOPICS = corpus(3000, 1)
NONSENSE = ["", "?!", "qzx vvkp brrl"]
TFIDF = make_pipeline(TfidfVectorizer(), LogisticRegression())


@pytest.mark.parametrize(
    ("inner", "novelty"),
    [
        (TFIDF, "auto"),
        (TFIDF, IsolationForest(n_estimators=20)),
        (TFIDF, LocalOutlierFactor()),
        (FrozenEstimator(clone(TFIDF).fit(*corpus(900, 2))), "auto"),
        (make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), MultinomialNB()), "auto"),
        (make_pipeline(TfidfVectorizer(), TruncatedSVD(60), LogisticRegression()), "auto"),
        (make_pipeline(HashingVectorizer(n_features=2**12), LinearSVC()), "auto"),
    ],
)
def test_nonsense_is_unknown_and_total_is_the_error_rate(inner, novelty):
    model = UncertaintyClassifier(inner, novelty=novelty, random_state=0).fit(TEXTS, TOPICS)
    _, aleatoric, epistemic = model.predict_uncertainty(NONSENSE)
    assert epistemic.min() > 0.7 > 0.1 > aleatoric.max()
    error = 1 - model.score(NEW, NEW_TOPICS)
    assert model.predict_uncertainty(NEW).total.mean() == pytest.approx(error, abs=0.04)


def test_a_vectorizer_in_front_leaves_an_empty_row_to_go_by():
    model = make_pipeline(TfidfVectorizer(), UncertaintyClassifier(LogisticRegression()))
    assert predict_uncertainty(model.fit(TEXTS, TOPICS), NONSENSE).epistemic.min() > 0.7


def test_a_column_of_text_in_a_frame():
    frame = pd.DataFrame({"note": TEXTS, "size": np.arange(900) % 7})
    columns = make_column_transformer((TfidfVectorizer(), "note"), remainder="passthrough")
    model = UncertaintyClassifier(make_pipeline(columns, LinearSVC())).fit(frame, TOPICS)
    assert model.predict_uncertainty(frame[:3].assign(note=NONSENSE)).epistemic.min() > 0.7


def test_empty_texts_are_ordinary_where_they_are_common():
    texts = np.where(TOPICS == 0, "", TEXTS)
    model = UncertaintyClassifier(TFIDF, random_state=0).fit(texts, TOPICS)
    assert model.predict_uncertainty([""]).total < 0.1


def test_whatever_feeds_a_vectorizer_is_text():
    frame = pd.DataFrame({"tag": [f"kind{topic}" for topic in TOPICS]})
    pipeline = make_pipeline(make_column_transformer((TfidfVectorizer(), "tag")), LinearSVC())
    model = UncertaintyClassifier(pipeline).fit(frame, TOPICS)
    assert model.audit_.columns == {"tag": "text"}
    assert model.novelty_score(frame + "!").max() < 1


def test_each_unknown_word_raises_the_novelty_score():
    model = UncertaintyClassifier(TFIDF, random_state=0).fit(TEXTS, TOPICS)
    texts = [TEXTS[0] + " qzx" * count for count in range(4)]
    assert np.ptp(model.estimator_.predict_proba(texts), axis=0).max() == 0
    assert (np.diff(model.novelty_score(texts)) > 0).all()


def shout(texts):
    return [text.replace("w", "word") for text in texts]


@pytest.mark.parametrize("in_frame", [False, True])
def test_words_are_judged_after_the_steps_in_front_of_the_vectorizer(in_frame):
    def hold(texts):
        return pd.DataFrame({"note": texts}) if in_frame else texts

    front = make_pipeline(FunctionTransformer(shout), TfidfVectorizer())
    front = make_column_transformer((front, "note")) if in_frame else front
    model = UncertaintyClassifier(make_pipeline(front, LogisticRegression()), random_state=0)
    plain = UncertaintyClassifier(TFIDF, random_state=0).fit(TEXTS, TOPICS)
    scores = model.fit(hold(TEXTS), TOPICS).novelty_score(hold(NEW))
    assert np.abs(scores - plain.novelty_score(NEW)).mean() < 0.03


@pytest.mark.parametrize(("n_words", "form"), [(150, np.asarray), (1200, sparse.csr_array)])
def test_related_topics_are_found_as_well_as_by_the_top_probability(n_words, form):
    rng = np.random.default_rng(0)
    odds = np.exp(0.7 * rng.normal(size=(8, n_words))) / (np.arange(n_words) + 10)
    topics = np.r_[rng.integers(6, size=900), rng.integers(8, size=2000)]
    counts = form(rng.multinomial(35, (odds / odds.sum(axis=1, keepdims=True))[topics]))
    model = UncertaintyClassifier(LogisticRegression(), random_state=0)
    model.fit(counts[:900], topics[:900])
    top, is_new = model.estimator_.predict_proba(counts[900:]).max(axis=1), topics[900:] > 5
    ours = roc_auc_score(is_new, model.novelty_score(counts[900:]))
    assert ours > roc_auc_score(is_new, -top) - 0.005
