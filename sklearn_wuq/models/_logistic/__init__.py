"""The posterior of Bayesian logistic regression, and the members that are drawn from it."""
