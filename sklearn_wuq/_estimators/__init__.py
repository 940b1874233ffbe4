"""The estimators: `UncertaintyClassifier`, the transformer, and the package's own models.

To follow a fit, start in `classifier.py`, which calls these in turn:

    options.py      checks the parameters
    samples.py      checks the rows, labels, weights and groups
    fit_model.py    fits the wrapped model and finds its members
    fit_stages.py   calibrates it on held-out predictions, and learns which rows are unfamiliar

To follow a prediction, start in `base.py`, which has the public methods. They hand batches of rows
to `predictor.py`, which turns them into second-order distributions.

`functions.py` and `transformer.py` build on the classifier. The package's own models are a random
forest for any table (`default_*.py`), Bayesian logistic regression (`bayesian_logistic.py` and
`logistic_*.py`), and adapters for functions and stored scores (`trained_elsewhere.py`).

Terms
-----
template
    An unfitted, seeded copy of the user's model, from which all further copies are made.
stage
    What is fitted behind the model: the audit, or novelty detection.
sample, entry
    A `Sample` (`_utils/splitting.py`) holds rows with their labels, weights and groups. An entry is
    one line of it: a row or, with votes, one class's votes for a row.
"""
