"""Calibrate a classifier on held-out predictions, and estimate how far the truth is from them.

The result is a second-order distribution for each row: a distribution over the row's true class
probabilities. Its mean sets the total uncertainty. Its width divides that into an aleatoric part
(noise) and an epistemic part (ignorance).

The files, in the order of the flow
-----------------------------------
Has a fitted model seen the given rows?

- `training_rows`: looks the rows up by hash, with a binomial test against chance matches.
- `membership_test`: membership inference, from the model alone.

What is there to learn from?

- `labels`: each distinct row's labels, and their effective sample size.
- `held_out`: out-of-bag and cross-fitted predictions.

The audit. Start reading at `audit.fit_audit`, which runs these steps.

- `audit`: the steps in order, and the fitted `Audit`, which applies them to new rows.
- `correction`: the mean. A monotone calibration map, stacked with a regression on the columns.
- `smoother`: that regression. Kernel ridge with a Nyström basis and closed-form leave-one-out.
- `regression`: the solver for the stack. Bayesian multinomial logit with non-negative slopes.
- `learning_curve`: how far the probabilities have moved since a smaller training size.
- `level`: the average width, from a power law through that movement, shrunk towards a prior.
- `error_curve`: the same curve in error rates, for `audit_.curve` and for forecasts.
- `dispersion`: each row's width, and the logit-normal members that have it.
- `votes`: a Dirichlet-multinomial model for rows with several labels.
- `report`: the `audit_` attribute, and warnings about the classes.

Terms
-----
held-out prediction
    The probabilities that the model, or a copy of it, gives a labelled row that it did not see.
audit
    Learning from held-out predictions how a model errs, and the fitted result of that.
correction
    The audit's map from the model's probabilities to calibrated ones. Its *weight*, from 0 to 1,
    is the share that the recalibrated probabilities get in a mixture with the model's own.
members
    The probability vectors that stand for one row's second-order distribution. A model may have
    its own, such as trees or posterior draws. The audit reads those and returns new ones.
dispersion
    The width of a row's second-order distribution, on a scale from 0 to 1. It is 0 where all
    members agree, so that the uncertainty is noise, and 1 where each member is certain of some
    class, so that it is ignorance. `dispersion.py` has the formula.
spread
    A dispersion u expressed as sqrt(8 u / (1 - u)). For small u, that is the standard deviation
    of the members' log odds. Two attributes are named after it: `Audit.spread` is the object that
    computes it, and `AuditReport.spread` says in words where it came from.
level
    The dispersion of a usual row of a class. It is estimated as the share of the class's Brier
    score that unlimited training rows would remove.
votes
    Counts of the labels that several annotators gave to one row.
cluster
    Rows that stay on one side of every split: a group given by the user, or else equal rows.
point, surprise
    A row's columns as a standardised vector, and minus the log of the share of held-out rows that
    are at least as remote. Both come from `_novelty`. Without novelty, every surprise is 0.

Array axes are given in brackets. Most functions here take probabilities as (class, row), since
NumPy is slow along a short last axis. The rest of the library passes them in as (row, class).
"""
