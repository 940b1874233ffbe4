"""Tools for tables, labels, nested models, printing and storage. None is about uncertainty.

Tables, in whatever container the user holds them:

- `values.py`: single cells as numbers or text, whatever their type.
- `containers.py`: rows and columns of arrays, lists, sparse matrices and frames.
- `editing.py`: copies with other cells, and tables stacked from others.
- `hashing.py`: hashes by which equal rows are recognised.
- `schema.py`: which columns hold numbers, times, categories and text.
- `profile.py`: which cells are ordinary in each column.
- `points.py`: rows as points in a Euclidean space, and centroids of those.
- `segments.py`: the groups of rows that the option `by` defines.

Labels:

- `labels.py`: checking and comparing labels and votes.
- `sampling.py`: how labelled rows were sampled, and confidence intervals for rates.

Models:

- `nesting.py`: looking inside pipelines, searches and other meta-estimators.
- `boosters.py`: what is particular to LightGBM, XGBoost and CatBoost.
- `cloning.py`: unfitted copies.
- `routing.py`: which fit parameters reach which step.
- `splitting.py`: the rows given to `fit`, their folds, and out-of-fold predictions.
- `hidden_columns.py`: keeping from a model the columns that it was trained without.

The rest:

- `blocks.py`: running a function on blocks of rows, and fits in parallel.
- `validation.py`: checks of parameters, and scikit-learn's conventions for `fit`.
- `printing.py`: reports as text and HTML.
- `storage.py`: stable class names and the format number of pickles.
- `lazy.py` and `typing.py`: a cached property, and names for types.
"""
