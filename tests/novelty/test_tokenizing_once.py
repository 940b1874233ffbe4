"""A pipeline's vectorizer and the count of known words share one pass of the tokenizer."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from sklearn_wuq._novelty.encoder import KnownRows, fit_encoder

TEXTS = ["Red apples", "green apples", "red café", "blue café", "green tea", "blue tea"] * 3
LABELS = np.array([0, 0, 1, 1, 0, 1] * 3)
NEW = ["RED apples and pears", "", b"blue tea", "Café", "nothing known"]


class Doubling(CountVectorizer):
    def transform(self, texts):
        return super().transform([2 * text for text in texts])


def fitted(vectorizer):
    model = make_pipeline(vectorizer, Normalizer("l1"), LogisticRegression()).fit(TEXTS, LABELS)
    known = KnownRows(TEXTS, LABELS, None, np.ones(len(TEXTS)), True, True, False)
    features, proba = model[:-1].transform(TEXTS), model.predict_proba(TEXTS)
    return model, fit_encoder(model, known, features, proba)[0]


@pytest.mark.parametrize(
    "vectorizer",
    [
        CountVectorizer(binary=True, stop_words=["tea"]),
        TfidfVectorizer(ngram_range=(1, 2), strip_accents="unicode", sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3)),
        HashingVectorizer(n_features=64),
        Doubling(),
    ],
)
def test_the_features_are_those_of_the_pipeline(vectorizer):
    model, encoder = fitted(vectorizer)
    options = vectorizer.get_params()
    features, _ = encoder.preprocess(list(model[:-1]), NEW)
    np.testing.assert_array_equal(features.toarray(), model[:-1].transform(NEW).toarray())
    assert vectorizer.get_params() == options


def test_each_text_is_split_once():
    calls = []
    model, encoder = fitted(
        TfidfVectorizer(
            tokenizer=lambda text: calls.append(text) or text.split(), token_pattern=None
        )
    )
    calls.clear()
    _, known = encoder.preprocess(list(model[:-1]), NEW)
    assert len(calls) == len(NEW)
    np.testing.assert_array_equal(known, [[0.5, np.nan, 1, 1, 0]])
