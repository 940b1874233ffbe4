"""Selective classification with risk control: the rejector, its certificate and its monitor.

A selective classifier answers a row if its uncertainty is within a threshold, and abstains
otherwise. The thresholds are calibrated on held-out rows by Learn then Test, so that limits on
error rates hold with a stated confidence. docs/rejection.md and docs/deployment.md have the proofs.

The files, in the order of the flow:

    classifier     `RejectionClassifier`, whose `fit` calls on the others.
    targets        Checks the targets, and turns them into promises.
    split          Holds out the calibration rows.
    fit_model      Fits the model on the other rows, and checks that the held rows are new to it.
    stakes         Assesses rows whose errors have costs of their own.
    thresholds     Turns the calibration rows into a rule, for a coverage or for promises.
    sampling       Allows for unequal chances of a label, by thinning.
    certification  Learn then Test, for all promises and segments together.
    promises       Lays out the sequence of hypotheses for one promise.
    bounds         Exact binomial tests, and fixed-sequence testing with fallback.
    certificate    The record of what was certified.
    advice         The warnings for a target that was not reached.
    rule           The fitted rule, which accepts or rejects new rows and gives the reasons.
    monitor        `PromiseMonitor`: a test martingale on the labels that come in later.
    renewal        What `recertify` checks before it sets new thresholds.

Our words, and the usual ones:

    rejector          A selective classifier, or a classifier with a reject option.
    coverage          The share of rows that are answered.
    risk              The selective risk: the error rate among the answered rows.
    promise           A risk-control guarantee: a limit on the risk, or on the precision or the
                      recall of one class, that holds with probability `confidence`.
    certify           To reject the null hypothesis that a rule breaks a promise.
    budget            The family-wise error rate that is allowed, 1 - `confidence`.
    level             The significance level of one test: its part of the budget.
    planning rows     Calibration rows that fix the order of the tests and take no part in them.
    segment           A subgroup of rows, given by `by`, within which every target must hold.
    group             A cluster of dependent rows, given by `groups`.
    chance            A row's inclusion probability: its chance of having been labelled.
    thinning          Rejection sampling that evens out those chances.
    reading           One of the two meanings that equal rows can have; see `split`.
    capital           The value of the monitor's test martingale.
"""
