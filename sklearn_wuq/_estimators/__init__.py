"""The classifier, the transformer, and the models that this package brings."""
