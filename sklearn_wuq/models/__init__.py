"""Our own models: the default, Bayesian logistic regression, and functions or stored scores."""
