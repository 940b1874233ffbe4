"""Stored objects that reach the less usual paths of prediction: odd rows, forms and models."""

import numpy as np
from sklearn import clone, ensemble, naive_bayes, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import sklearn_wuq as wuq
from sklearn_wuq import measures, metrics
from sklearn_wuq._estimators.default_model import default_model
from tests.stored import parts
from tests.stored.tables import table

COST = [[0, 1, 4], [2, 0, 1], [5, 1, 0]]
SCORES = [
    "neg_aurc",
    "accuracy_at_coverage",
    "error_auroc",
    "neg_mean_epistemic",
    "neg_rejection_cost",
    "accuracy",
]


def wrap(model=None, **options):
    return wuq.UncertaintyClassifier(model, random_state=0, **options)


def bare(model=None, **options):
    return wrap(model, smoothing=None, **options)


def reject(model=None, **options):
    return wuq.RejectionClassifier(model, random_state=0, **options)


def small_default():
    """Return the default model with few trees, which keeps the files small."""
    return default_model(None).set_params(forest__n_estimators=20, forest__max_depth=4)


def estimators():
    """Return each unfitted estimator by name, by the form of its rows."""
    linear, bayes = LogisticRegression(max_iter=999), naive_bayes.GaussianNB()
    forest = ensemble.RandomForestClassifier(5, max_depth=3)
    logistic, default = wuq.BayesianLogisticRegression(n_members=16), small_default()
    normal = wuq.BayesianLogisticRegression(random_state=0)
    isolation = ensemble.IsolationForest(n_estimators=4, max_samples=32)
    X, y = table("numbers")[2:4]
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    frozen_forest = FrozenEstimator(ensemble.RandomForestClassifier(4, random_state=0).fit(X, y))
    one_hot = OneHotEncoder(handle_unknown="ignore")
    coded = make_column_transformer((one_hot, [0]), remainder="passthrough")
    by_name = make_column_transformer((StandardScaler(), ["a", "b", "d"]))
    imputed = make_column_transformer((SimpleImputer(), ["a", "b"]))
    words = make_column_transformer(
        (TfidfVectorizer(), "note"), (SimpleImputer(), ["a", "noise"]), (one_hot, ["shop"])
    )
    tfidf = make_pipeline(TfidfVectorizer(stop_words=["the"]), linear)
    weighted = LogisticRegression(class_weight={0: 30, 1: 1, 2: 1})
    tied = bare(make_pipeline(default[0], DecisionTreeClassifier(max_depth=1)), novelty=None)
    stump = bare(DecisionTreeClassifier(max_depth=1), novelty=None)
    cost = measures.Wasserstein(cost=COST)
    return {
        "numbers": {
            "linear": wrap(linear),
            "frozen linear": wrap(frozen, novelty=None),
            "frozen forest, untouched": bare(frozen_forest, novelty=None),
            "class weights, refitted": bare(weighted, n_members=3),
            "class weights, rejector": reject(weighted, coverage=0.5),
            "class weights, entropy": reject(weighted, coverage=0.7, measure="entropy"),
            "class weights, cost": reject(weighted, threshold=0.6, measure=cost),
            "tied votes": wrap(frozen_forest, seen=False),
            "one tree": bare(DecisionTreeClassifier(max_depth=3)),
            "weighted neighbours": bare(KNeighborsClassifier(weights=parts.gaussian_weights)),
            "bagged labels": bare(ensemble.BaggingClassifier(Perceptron(), 4)),
            "calibrated": bare(CalibratedClassifierCV(linear, cv=2)),
            "overridden forest": bare(parts.SharpForest(4, max_depth=3)),
            "overridden neighbours": bare(parts.SharpNeighbours()),
            "own Dirichlet": bare(parts.OwnDirichlet()),
            "own members": bare(parts.OwnMembers()),
            "own members, rejector": reject(parts.OwnMembers(), coverage=0.7),
            "own measure": bare(forest, measure=parts.margin),
            "pairwise entropy": bare(bayes, measure="pairwise_entropy", n_members=6),
            "variance": bare(forest, measure="variance"),
            "zero-one": bare(bayes, measure="zero_one", n_members=6),
            "cost, Dirichlet": bare(KNeighborsClassifier(), measure=cost, novelty=None),
            "cost by name": bare(forest, measure=measures.Wasserstein(cost=parts.Costs())),
            "positions": bare(forest, measure=measures.Wasserstein(order={0: 0, 1: 1, 2: 5})),
            "own label": reject(logistic, threshold=0.3, reject_label="refer"),
            "detector in a pipeline": bare(
                forest, novelty=make_pipeline(StandardScaler(), LocalOutlierFactor(5))
            ),
            "logistic": logistic,
            "logistic, wrapped twice": bare(bare(logistic)),
            "in a pipeline": make_pipeline(StandardScaler(), bare(forest)),
            "precision": reject(linear, precision=0.6, calibration_size=0.7),
            "not certified": reject(logistic, risk=0.01, reject_label=-5),
            "segments by function": reject(logistic, coverage=0.6, by=parts.sign_of_first),
            "transformer": wuq.UncertaintyTransformer(logistic, random_state=0),
        },
        "two_classes": {
            "scores": wrap(RidgeClassifier()),
            "cost": bare(forest, measure=measures.Wasserstein(cost=[[0, 1], [5, 0]])),
            "recall": reject(linear, recall={True: 0.6}, calibration_size=0.7),
        },
        "rare_class": {
            "bagging": bare(ensemble.BaggingClassifier(KNeighborsClassifier(), 4, max_samples=0.3)),
        },
        "many_classes": {"linear": wrap(RidgeClassifier(), n_members=4)},
        "gaps": {"default": wrap(default), "detector": bare(default, novelty=isolation)},
        "markers": {"marker": wrap(parts.Centroids(missing=-999))},
        "codes": {
            "one-hot": wrap(make_pipeline(coded, linear)),
            "segments": reject(logistic, coverage=0.6, by=0, calibration_size=0.6),
        },
        "vectors": {"linear": wrap(linear)},
        "columns": {"normal logits": normal},
        "columns_of_two_classes": {"normal logits": normal},
        "images": {"centroids": wrap(parts.Centroids())},
        "kernel": {"machine": wrap(svm.SVC(kernel="precomputed"))},
        "narrow_sparse": {
            "default": wrap(default),
            "logistic": logistic,
            "scaled": wrap(make_pipeline(StandardScaler(with_mean=False), RidgeClassifier())),
            "tied": reject(stump, coverage=0.5),
        },
        "wide_sparse": {
            "linear": wrap(linear),
            "detector": bare(forest, novelty=isolation),
        },
        "wide_dense": {"linear": wrap(linear)},
        "texts": {
            "vocabulary": wrap(tfidf),
            "hashed": wrap(make_pipeline(HashingVectorizer(n_features=512), linear)),
            "tied": reject(make_pipeline(TfidfVectorizer(), stump), coverage=0.5),
        },
        "records": {
            "forest": wrap(make_pipeline(DictVectorizer(), forest)),
            "tied": reject(make_pipeline(DictVectorizer(), stump), coverage=0.5),
        },
        "named": {
            "by name": wrap(make_pipeline(by_name, linear)),
            "by position": wrap(parts.Centroids()),
            "tied": reject(make_pipeline(by_name, stump), coverage=0.5),
        },
        "some_named": {"by name": wrap(make_pipeline(imputed, linear))},
        "mixed": {
            "default": wrap(default),
            "words": wrap(make_pipeline(words, linear)),
            "tied": reject(tied, coverage=0.5),
            "segments": reject(
                make_pipeline(words, linear),
                risk=0.5,
                by=["colour", "size"],
                calibration_size=0.7,
            ),
        },
        "typed": {"default": wrap(default), "tied": reject(tied, coverage=0.5)},
    }


def objects():
    """Return everything to store by name, with the form of its rows."""
    found = {}
    for form, models in estimators().items():
        X, y, *_ = table(form)
        for name, model in models.items():
            fitted = clone(model).fit(X, y)
            found[f"{form}: {name}"] = fitted, form

    X, y, X_new, y_new, _ = table("numbers")
    linear = LogisticRegression()
    decision = found["numbers: precision"][0].decide(X_new)
    others = {
        "process": bare(GaussianProcessClassifier(), n_members=8).fit(X[:40], y[:40]),
        "class without rows": wrap(FrozenEstimator(clone(linear).fit(X_new, y_new))).fit(
            X[y < 2], y[y < 2]
        ),
        "kernel": reject(svm.SVC(kernel="precomputed"), coverage=0.6).fit(*table("kernel")[:2]),
        "outputs": MultiOutputClassifier(bare(DecisionTreeClassifier())).fit(X, np.c_[y, y == 0]),
        "report": metrics.rejection_report(y_new, decision, by=X_new[:, 0] > 0),
        "certificate": found["mixed: segments"][0].certificate_,
        "failed certificate": found["numbers: not certified"][0].certificate_,
        "scorer": metrics.make_uncertainty_scorer(SCORES, cost=0.3),
        "scorer with costs": metrics.make_uncertainty_scorer(
            "neg_rejection_cost", cost=0.3, cost_matrix=COST
        ),
        "assessment": found["numbers: linear"][0].assess(X_new),
    }
    return found | {k: (v, "kernel" if k == "kernel" else "numbers") for k, v in others.items()}


def answers(item, form, number):
    """Return what a user can get out of a stored object, as plain lists."""
    X, y, X_new, y_new, odd = table(form)
    if isinstance(item, metrics.RejectionReport):
        found = columns_of(item.to_frame()) | {"confusion": item.confusion}
    elif hasattr(item, "confidence") and not hasattr(item, "fit"):
        found = columns_of(item.to_frame())
    elif isinstance(item, wuq.Assessment):
        found = item._asdict()
    elif callable(item):
        model = wuq.UncertaintyClassifier(
            FrozenEstimator(naive_bayes.GaussianNB().fit(X, y)),
            n_members=8,
            smoothing=None,
            novelty=None,
            random_state=0,
        ).fit(X, y)
        scores = item(model, X_new, y_new)
        found = scores if isinstance(scores, dict) else {"score": scores}
    elif isinstance(item, MultiOutputClassifier):
        found = {"uncertainty": wuq.predict_uncertainty(item, X_new)}
    else:
        found = {
            f"{name}: {question}": values
            for name, rows in ({"new": X_new} | odd).items()
            for question, values in _ask(item, rows, number).items()
        }
        if number > 2 and getattr(item, "audit_", None) is not None:
            found["has audit"] = bool(str(item.audit_))
        if form == "two_classes":  # Enough rows for several batches.
            found["many"] = item.predict_uncertainty(np.tile(X_new, (600, 1))).epistemic[::997]
        if hasattr(item, "certificate_") and item.certificate_ is not None:
            found |= columns_of(item.certificate_.to_frame())
        if hasattr(item, "seen_") and form != "kernel":
            found["refuses"] = [parts.is_refused(item, X, y), parts.is_refused(item, X_new, y_new)]
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def _ask(model, X, number):
    if hasattr(model, "transform"):
        return {"columns": model.transform(X), "names": model.get_feature_names_out()}
    belief = wuq.predict_distribution(model, X)
    found = {
        "labels": model.predict(X),
        "proba": model.predict_proba(X),
        "uncertainty": wuq.predict_uncertainty(model, X),
        "interval": belief[:2].interval(0.8),
        "median": belief[:2].median(),
        "by class": belief[:2].epistemic_by_class(),
    }
    wrapper = model.estimator_ if hasattr(model, "threshold_") else model
    if number > 2 and getattr(wrapper, "novelty", None) is not None:
        found["novelty"] = wuq.novelty_score(model, X)
    if hasattr(model, "threshold_"):
        found |= model.decide(X)._asdict() | {"doubt": model.assess(X).doubt}
    return found


def columns_of(frame):
    """Return numbers as they are, and other cells as text."""
    return {
        name: column.to_numpy() if column.dtype.kind == "f" else [str(cell) for cell in column]
        for name, column in frame.items()
    }
