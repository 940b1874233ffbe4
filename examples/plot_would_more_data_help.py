"""
Would more data help?
=====================

Before you pay for three times as many labels, `learning_forecast` estimates what they would bring.
For handwritten digits (data by E. Alpaydin and C. Kaynak), more rows help. For predicting whether
diabetes will progress faster than the median (data by B. Efron and others), they do not: three
measurements cannot settle that, however many patients there are.

To check both forecasts, the example then trains on the larger numbers of rows, and marks the real
error rates.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import shuffle

from sklearn_wuq import UncertaintyClassifier
from sklearn_wuq.inspection import learning_forecast
from sklearn_wuq.plot import LearningForecastDisplay

patients, progression = load_diabetes(return_X_y=True)
measurements = patients[:, [2, 3, 8]]  # BMI, blood pressure and triglycerides.
linear = make_pipeline(StandardScaler(), LogisticRegression())
# Rows, labels, a model (None is the default forest), today's training rows, and splits to check on.
problems = {
    "Digits": (*load_digits(return_X_y=True), None, 150, 5),
    "Diabetes": (measurements, progression > np.median(progression), linear, 120, 30),
}

figure, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
for ax, (name, (X, y, estimator, n_rows, n_splits)) in zip(axes, problems.items(), strict=True):
    X, y = shuffle(X, y, random_state=0)
    model = UncertaintyClassifier(estimator, random_state=0).fit(X[:n_rows], y[:n_rows])
    forecast = learning_forecast(model, X[n_rows:], factors=(2, 3))  # It needs no labels.
    print(f"{name}\n{forecast}\n")
    LearningForecastDisplay(forecast).plot(ax)

    # These sets are small, so each check is the mean of several random splits.
    sizes = n_rows * forecast.factors
    splitters = (ShuffleSplit(n_splits, train_size=size, random_state=0) for size in sizes)
    real = [1 - cross_val_score(model, X, y, cv=cv).mean() for cv in splitters]
    ax.plot(sizes, real, "X", color="crimson", markersize=9, label="measured with the rows added")
    ax.set_title(name)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), frameon=False)
plt.show()
