"""Stored reports, and what a service does with a stored model besides asking it to predict.

It scores the model, checks it, watches it, certifies it again and files the reports. These read
fitted state that prediction does not.
"""

import copy
import warnings

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import sklearn_wuq as wuq
from sklearn_wuq import inspection, measures, metrics
from tests.stored import parts
from tests.stored.tables import table
from tests.stored.unusual_cases import COST, bare, columns_of, reject, small_default, wrap


def objects():
    """Return everything to store by name, with the form of its rows."""
    with warnings.catch_warnings(action="ignore"):  # Some promises fail on purpose.
        models = _models()
        return models | _reports({name: model for name, (model, _) in models.items()})


def _models():
    from catboost import CatBoostClassifier

    def catboost(**options):
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        return CatBoostClassifier(12, depth=2, posterior_sampling=True, **quiet, **options)

    def frozen(form, columns=slice(None)):
        _, _, X, y, _ = table(form)
        X = X[columns] if isinstance(X, pd.DataFrame) else X[:, columns]
        return FrozenEstimator(LogisticRegression().fit(X, y))

    linear, forest = LogisticRegression(), RandomForestClassifier(4, max_depth=3)
    cost, blind = measures.Wasserstein(cost=COST), frozen("payments", list("abcd"))
    scores = wuq.PrecomputedClassifier([0, 1, 2], [0, 1, 2], output="logit")
    models = {
        "CatBoost": (bare(catboost()), "numbers"),
        "CatBoost, one against all": (
            bare(catboost(loss_function="MultiClassOneVsAll")),
            "numbers",
        ),
        "audited forest": (wrap(forest), "numbers"),
        "audited linear": (wrap(linear), "two_classes"),
        "in parallel": (wrap(forest, n_jobs=2), "numbers"),
        "no novelty": (wrap(linear, novelty=None), "numbers"),
        "untouched": (bare(forest, novelty=None), "numbers"),
        "novelty of the inner model": (bare(wrap(linear), novelty=None), "numbers"),
        "own measure": (wrap(linear, measure=parts.margin), "numbers"),
        "cost, Dirichlet": (bare(KNeighborsClassifier(), measure=cost, novelty=None), "numbers"),
        "scores": (wrap(scores), "numbers"),
        "logistic": (wuq.BayesianLogisticRegression(n_members=8, random_state=0), "numbers"),
        "sparse": (wrap(linear), "wide_sparse"),
        "frame": (wrap(small_default()), "mixed"),
        "risk": (reject(frozen("numbers"), risk=0.35), "numbers"),
        "not certified": (reject(frozen("numbers"), risk=0.01), "numbers"),
        "precision": (reject(frozen("numbers"), precision=0.5, recall={1: 0.4}), "numbers"),
        "segments": (reject(blind, risk=0.45, by="region", stakes="amount"), "payments"),
        "positions": (reject(frozen("amounts", slice(4)), coverage=0.7, stakes=-1), "amounts"),
        "known rows": (reject(linear, risk=0.3), "few_rows"),
        "piped": (make_pipeline("passthrough", reject(frozen("numbers"), risk=0.35)), "numbers"),
    }
    found = {name: (m.fit(*table(form)[:2]), form) for name, (m, form) in models.items()}
    X, y, *_ = table("numbers")
    grouped = reject(linear, risk=0.45, calibration_size=0.7).fit(X, y, groups=np.arange(150) // 2)
    weighted = wrap(linear).fit(X, y, sample_weight=1 + y)
    return found | {"groups": (grouped, "numbers"), "weights": (weighted, "numbers")}


def _reports(models):
    X, y, X_new, y_new, _ = table("numbers")
    votes = np.random.RandomState(0).binomial(4, 0.1 + 0.6 * np.eye(3)[y_new]) + np.eye(3)[y_new]
    forest, risk, validate = models["audited forest"], models["risk"], inspection.validation_report
    payments, many = table("payments"), np.arange(400) % 20
    shifted, wrong = X + np.array([6, 0, 0, 0]), (y + 1) % 3
    broken = wuq.PromiseMonitor(risk).update(X, wrong, label_probability=1)
    chances = np.where(risk.accept(X_new), 0.5, 1)
    reports = {
        "validation, segments": validate(forest, X_new, y_new, by=np.arange(40) % 14),
        "validation, failed": validate(risk, X + 0.01, wrong, by=X[:, 3] > 0, seen=False),
        "validation, votes": validate(forest, X_new, votes=votes),
        "validation, no bare model": validate(models["logistic"], X_new, y_new),
        "validation, promises": validate(models["segments"], payments.X_new, payments.y_new),
        "drift": inspection.drift_report(risk, shifted, X),
        "no drift": inspection.drift_report(forest, X_new, X),
        "explanation": inspection.explain_uncertainty(forest, X_new[:12], X[:20]),
        "label issues": inspection.find_label_issues(
            bare(LogisticRegression(), n_members=3), X, np.r_[wrong[:15], y[15:]], cv=2
        ),
        "rejection": metrics.rejection_report(y, risk.decide(X), sample_weight=1 + y, by=y > 0),
        "rejection, many classes": metrics.rejection_report(many, np.r_[many[1:], -1]),
        "audit": forest.audit_,
        "certificate, known rows": models["known rows"].certificate_,
        "certificate, untested": models["not certified"].certificate_,
        "monitor, new": wuq.PromiseMonitor(models["precision"]),
        "monitor, broken": broken,
        "monitor, spot checks": wuq.PromiseMonitor(risk).update(
            X_new, y_new, label_probability=chances
        ),
        "decision": risk.decide(X_new),
        "uncertainty": forest.predict_uncertainty(X_new),
        "members": forest.predict_distribution(X_new),
        "audited distribution": models["audited linear"].predict_distribution(X_new),
        "Dirichlet": models["cost, Dirichlet"].predict_distribution(X_new),
        "scorer": metrics.make_uncertainty_scorer(["neg_calibration_error", "neg_aurc"]),
    }
    return {name: (report, "numbers") for name, report in reports.items()}


def answers(item, form, number):
    """Return what a user can get out of a stored object, as plain lists."""
    if hasattr(item, "fit"):
        found = _ask_model(item, form, number)
    elif hasattr(item, "epistemic_by_class"):
        found = _ask_distribution(item)
    elif callable(item):
        X, y, X_new, y_new, _ = table(form)
        found = item(LogisticRegression().fit(X, y), X_new, y_new)
    else:
        found = _ask_report(item)
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def _ask_model(model, form, number):
    _, _, X, y, _ = table(form)
    found = {"score": model.score(X, y)}
    for name, rows in ({"new": X} | _other_containers(X)).items():
        found[f"{name}: proba"] = model.predict_proba(rows)
        found[f"{name}: uncertainty"] = wuq.predict_uncertainty(model, rows)
    last = model[-1] if hasattr(model, "steps") else model
    for kind in ("total", "aleatoric", "epistemic"):
        found[f"only {kind}"] = getattr(last.assess(X, (kind,)).uncertainty, kind)
    if form == "numbers":
        found["many"] = wuq.predict_uncertainty(model, np.tile(X, (500, 1))).epistemic[::997]
    try:
        found["novelty"] = wuq.novelty_score(model, X)
    except (TypeError, ValueError):
        found["novelty"] = "none"
    if getattr(last, "audit_", None) is not None:
        found |= _ask_report(last.audit_)
    by = {"payments": "region", "amounts": -1}.get(form)
    validation = inspection.validation_report(model, X, y, by=by, seen=False)
    found["validated"] = [validation.groups[0][name] for name in ("total", "error")]
    if hasattr(last, "decide"):
        found |= _ask_rejector(last, X, y, number)
    return found


def _other_containers(X):
    if sparse.issparse(X):
        return {"coordinates": X.tocoo(), "by columns": X.tocsc()}
    if isinstance(X, pd.DataFrame) and "written" in X:
        return {"times as objects": X.astype({"instant": object, "wait": object, "month": object})}
    if isinstance(X, pd.DataFrame):
        return {"polars": pl.DataFrame({name: cells.to_numpy() for name, cells in X.items()})}
    return {"far": 5 * X}


def _ask_rejector(rejector, X, y, number):
    found = {"stakes": rejector.read_stakes(X), "segments": rejector.read_segments(X)}
    found |= {"accepted": rejector.accept(X), "labels": rejector.assess(X).labels}
    found["cost"] = metrics.make_uncertainty_scorer("neg_rejection_cost", cost=0.3)(rejector, X, y)
    if rejector.certificate_ is None:
        return found
    found |= _ask_report(rejector.certificate_)
    monitor = wuq.PromiseMonitor(rejector).update(X[:0], y[:0], label_probability=1)
    # From format 4 on, a certificate by groups asks for them again.
    sampling = {"label_probability": 1, "groups": np.arange(len(y)) if number > 3 else None}
    found["watched"] = monitor.update(X, y, **sampling).to_frame()["observed"]
    found["in danger"] = inspection.drift_report(rejector, X, X).promise_applies
    if not rejector.certificate_.known_rows_only:
        # New thresholds are a new fit, which may change. The model behind them may not.
        with warnings.catch_warnings(action="ignore"):
            renewed = copy.deepcopy(rejector).recertify(X, y, **sampling)
        found["recertified"] = renewed.predict_proba(X)
    return found


def _ask_distribution(belief):
    found = {
        "uncertainty": wuq.quantify(belief, parts.margin),
        "distance": belief.distance_from(np.full(len(belief.classes), 1 / len(belief.classes))),
        "sample": belief[:3].sample(2, random_state=0),
    }
    if isinstance(belief, wuq.Dirichlet):
        found["updated"] = belief.update({0: 1, 1: 0, 2: 3}).mean()
    return found


def _ask_report(report):
    """Its wording may change, so it has only to print. Its figures may not."""
    found = {
        "prints": all(
            [str(report), repr(report), getattr(report, "_repr_html_", report.__repr__)()]
        )
    }
    if isinstance(report, inspection.ValidationReport):
        for name in ("levels", "groups", "comparison", "promises"):
            found |= {f"{name}: {k}": v for k, v in columns_of(report.to_frame(name)).items()}
    elif hasattr(report, "to_frame"):
        found |= {str(name): cells for name, cells in columns_of(report.to_frame()).items()}
    fields = (
        *("calibrated", "calibration_error", "helped", "spread_ratio", "aleatoric_bounds"),
        *("drifted", "error_interval", "promise_applies", "unknown_share", "confusion"),
        *("precision", "recall", "n_rows", "weight", "log_loss_after", "broken"),
    )
    values = {name: getattr(report, name, None) for name in fields}
    return found | {f"field {name}": value for name, value in values.items() if value is not None}
