"""The objects that each release stores, and the questions that they must answer alike for ever."""

import numpy as np
import pandas as pd
import sklearn
from sklearn import ensemble, naive_bayes
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import sklearn_wuq as wuq
from sklearn_wuq import measures, metrics

N_FITTED = 150


def data(form):
    """Return 150 rows to fit on, then 40 to ask about, of which the last few are far out."""
    rng = np.random.RandomState(0)  # Its stream is the same in every NumPy.
    y = rng.randint(3, size=190)
    X = (rng.normal(size=(190, 4)) + 1.5 * np.eye(4)[y]).round(3)
    X[-8:] *= np.arange(2, 10)[:, None]
    if form == "counts":
        X = (X + 2).round().clip(0, 4)
    elif form == "binary":
        y = y == 0
    elif form == "texts":
        X = [" ".join(f"w{k}" for k in rng.randint(4 * c, 4 * c + 12, size=4)) for c in y]
    elif form == "frame":
        X = pd.DataFrame(X, columns=list("abcd"))
        colours = np.array(["red", "green", "blue", None])[(y + rng.randint(2, size=190)) % 4]
        X["colour"] = pd.Series(colours, dtype=object)  # Or pandas 3 would turn None into NaN.
        X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X["a"] * 99, unit="h")
        X.loc[::9, "b"] = np.nan
        y = np.array(["low", "mid", "high"])[y]
    return X[:N_FITTED], y[:N_FITTED], X[N_FITTED:], y[N_FITTED:]


def estimators():
    """Return each unfitted estimator by name, with the form of its data."""

    def wrap(model=None, **options):
        return wuq.UncertaintyClassifier(model, random_state=0, **options)

    def reject(model=None, **options):
        return wuq.RejectionClassifier(model, random_state=0, **options)

    from catboost import CatBoostClassifier

    forest, linear = ensemble.RandomForestClassifier(12, max_depth=5), LogisticRegression()
    bayes, logistic = naive_bayes.GaussianNB(), wuq.BayesianLogisticRegression(n_members=32)
    frozen = FrozenEstimator(sklearn.clone(forest).fit(*data("numbers")[2:]))
    voters = ensemble.VotingClassifier([("a", bayes), ("b", linear)], voting="soft", weights=[1, 2])
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), (StandardScaler(), ["a", "c"]))
    cost = measures.Wasserstein(cost=[[0, 1, 4], [2, 0, 1], [5, 1, 0]])
    coarse = wrap(ensemble.RandomForestClassifier(3), smoothing=None, novelty=None)
    scorer = metrics.make_uncertainty_scorer(["neg_aurc", "neg_rejection_cost"], cost=0.2)
    catboost = CatBoostClassifier(
        30, depth=2, posterior_sampling=True, verbose=0, allow_writing_files=False, thread_count=1
    )
    on_numbers = {
        "default": wrap(n_members=3),
        "default, shrunk": wrap(n_members=2, smoothing=5),
        "forest": wrap(forest),
        "forest, shrunk": wrap(forest, smoothing=7, measure="entropy"),
        "forest, untouched": wrap(forest, smoothing=None, novelty=None),
        "forest, frozen": wrap(frozen),
        "extra trees": wrap(ensemble.ExtraTreesClassifier(6, max_depth=4)),
        "bagged trees": wrap(ensemble.BaggingClassifier(n_estimators=6, max_features=3)),
        "bagged others": wrap(ensemble.BaggingClassifier(linear, 4, max_features=3)),
        "voting": wrap(voters),
        "calibrated": wrap(CalibratedClassifierCV(linear, cv=3)),
        "refitted": wrap(make_pipeline(StandardScaler(), linear), n_members=4),
        "refitted on request": wrap(bayes, method="bootstrap", n_members=3),
        "gaussian naive Bayes": wrap(bayes, n_members=8),
        "neighbours": wrap(KNeighborsClassifier(7, weights="distance")),
        "tree": wrap(DecisionTreeClassifier(max_depth=3)),
        "detector": wrap(forest, novelty=ensemble.IsolationForest(n_estimators=5)),
        "detector, Dirichlet": wrap(
            KNeighborsClassifier(), novelty=ensemble.IsolationForest(n_estimators=5)
        ),
        "cost": wrap(bayes, n_members=4, measure=cost),
        "order": wrap(forest, measure=measures.Wasserstein(order=[1, 0, 2], normalize=True)),
        "logistic": logistic,
        "logistic, wrapped": wrap(logistic),
        "CatBoost": wrap(catboost, n_members=3),
        "threshold": reject(forest, threshold=0.3),
        "thresholds": reject(bayes, threshold={"aleatoric": 0.3, "epistemic": 0.05}),
        "coverage": reject(frozen, coverage=0.6, kind="epistemic", reject_label="refer"),
        "coverage, tied": reject(coarse, coverage=0.35),
        "risk": reject(logistic, risk=0.35, calibration_size=0.6),
        "transformer": wuq.UncertaintyTransformer(forest, include_proba=True, random_state=0),
        "search": GridSearchCV(
            wrap(forest), {"smoothing": [3, 30]}, scoring=scorer, refit="neg_aurc", cv=2
        ),
    }
    return {name: (model, "numbers") for name, model in on_numbers.items()} | {
        "default, frame": (wrap(n_members=2), "frame"),
        "coverage, tied frame": (reject(make_pipeline(columns, coarse), coverage=0.5), "frame"),
        "pipeline": (wrap(make_pipeline(columns, forest)), "frame"),
        "text": (wrap(make_pipeline(TfidfVectorizer(), linear), n_members=3), "texts"),
        "text, promised": (reject(make_pipeline(TfidfVectorizer(), linear), risk=0.6), "texts"),
        "segments": (
            reject(make_pipeline(columns, linear), recall=0.3, by="colour", calibration_size=0.7),
            "frame",
        ),
        "process": (wrap(GaussianProcessClassifier(), n_members=16), "binary"),
        "logistic, binary": (sklearn.clone(logistic), "binary"),
        "bernoulli": (wrap(naive_bayes.BernoulliNB(binarize=2), n_members=4), "counts"),
        "multinomial": (wrap(naive_bayes.MultinomialNB(), n_members=4), "counts"),
        "categorical": (wrap(naive_bayes.CategoricalNB(min_categories=5), n_members=4), "counts"),
    }


def objects():
    """Return everything to store by name, with the form of its data."""
    fitted = {
        name: (sklearn.clone(model).fit(*data(form)[:2]), form)
        for name, (model, form) in estimators().items()
    }
    *_, X, y = data("numbers")
    decision = fitted["threshold"][0].decide(X)
    others = {
        "unfitted": wuq.RejectionClassifier(wuq.UncertaintyClassifier(smoothing=3), risk=0.1),
        "members": fitted["forest"][0].predict_distribution(X),
        "dirichlet": wuq.Dirichlet([[1, 2, 3], [0.1, 5, 9]], classes=list("abc")),
        "decision": decision,
        "report": metrics.rejection_report(y, decision),
        "wasserstein": measures.Wasserstein(order=[2, 0, 1]),
        "entropy": measures.Entropy(),
        "pairwise entropy": measures.PairwiseEntropy(),
        "variance": measures.Variance(),
        "zero-one": measures.ZeroOne(),
    }
    return fitted | {name: (item, "numbers") for name, item in others.items()}


def odd_rows(form):
    """Return rows that only novelty has an answer for."""
    X = data(form)[2]
    if form == "texts":
        return ["", "w1 unheard", "w1 w2 w3 unheard"]
    return X[:3].assign(colour=["red", "mauve", None], c=[0, 0, 6.0]) if form == "frame" else X[:1]


def answers(item, form, number=2):
    """Return what a user can get out of a stored object, as plain lists."""
    *_, X, y = data(form)
    found = {}
    if isinstance(item, wuq.Decision):
        found = item._asdict()
    elif isinstance(item, metrics.RejectionReport):
        fields = ["classes", "coverage", "error", "confusion", "overall_coverage", "overall_error"]
        found = {name: getattr(item, name) for name in fields}
    elif isinstance(item, wuq.Empirical | wuq.Dirichlet):
        found = {"uncertainty": wuq.quantify(item), "classes": item.classes}
    elif callable(item):
        found = {"uncertainty": item(wuq.Dirichlet([[1, 2, 3]]))}
    elif not hasattr(item, "classes_"):
        found = {"options": [item.risk, item.estimator.smoothing]}
    elif hasattr(item, "transform"):
        found = {"columns": item.transform(X), "names": item.get_feature_names_out()}
    else:
        belief = wuq.predict_distribution(item, X)
        found = {
            "labels": item.predict(X),
            "proba": item.predict_proba(X),
            "uncertainty": wuq.predict_uncertainty(item, X),
            "interval": belief.interval(0.8),
        }
    if number > 1 and hasattr(item, "seen_") and "OneHot" not in repr(item.estimator):
        found["odd rows"] = item.predict_uncertainty(odd_rows(form))
    if hasattr(item, "threshold_"):
        found |= item.decide(X)._asdict()
    if hasattr(item, "covariance_"):
        found |= {"coef": item.coef_, "prior": item.predict_prior_distribution(X).mean()}
    if hasattr(item, "scorer_"):
        found["scores"] = list(item.scorer_(item.best_estimator_, X, y).values())
    return {name: np.asarray(values).tolist() for name, values in found.items()}
