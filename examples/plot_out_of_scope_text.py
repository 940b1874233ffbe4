"""
Text that is out of scope
=========================

An assistant sorts made-up requests into six intents. A request can be hard for two reasons. If it
fits two intents, it is ambiguous, and its uncertainty is aleatoric. If it fits none, it is out of
scope, and its uncertainty is epistemic.

The pipeline's own highest probability is low in both cases, so it cannot tell them apart. The two
kinds of uncertainty can.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_wuq import UncertaintyClassifier

OPENINGS = ["please", "could you", "I need to", "help me", "how do I"]
VERBS = ["check", "change", "cancel", "find", "show"]
TOPICS = {
    "alarm": ["my alarm", "the wake-up call", "the timer", "the reminder"],
    "calendar": ["my meeting", "the appointment", "my schedule", "the reminder"],
    "card": ["my card", "my PIN", "the spending limit", "the payment"],
    "bills": ["my bill", "the invoice", "the due date", "the payment"],
    "flight": ["my flight", "the boarding pass", "my seat", "the booking"],
    "hotel": ["my room", "the hotel", "the check-in time", "the booking"],
}
rng = np.random.default_rng(0)
intents = rng.choice(list(TOPICS), 900)
texts = [" ".join(map(rng.choice, (OPENINGS, VERBS, TOPICS[intent]))) for intent in intents]

pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
model = UncertaintyClassifier(pipeline, random_state=0).fit(texts, intents)

requests = [
    "please cancel my flight",
    "please change the booking",
    "could you check the payment",
    "how do I bake sourdough bread",
    "who won yesterday's match",
    "qzx vvkp",
]
table = model.predict_uncertainty(requests).to_frame(requests)
table.insert(0, "top probability", model.estimator_.predict_proba(requests).max(axis=1))
print(table.round(2).to_string())

_, ax = plt.subplots(figsize=(8, 3.8), layout="constrained")
table[["aleatoric", "epistemic"]].plot.barh(ax=ax, color=["#E69F00", "#0072B2"], width=0.75)
ax.set(xlabel="Uncertainty")
ax.invert_yaxis()
plt.show()
