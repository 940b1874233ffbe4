"""Names for the arguments that scikit-learn defines by what they can do, and not by a class.

To a type checker they are all `Any`. They tell the reader what is meant.
"""

from typing import Any, TypeAlias

#: Rows as the user holds them: an array, a frame, a sparse matrix, or a list of rows or texts.
Table: TypeAlias = Any
#: An object with scikit-learn's estimator interface. It may be a pipeline, a search or frozen.
Estimator: TypeAlias = Any
#: One class label for each row, of any type and in any container.
Labels: TypeAlias = Any
#: What `check_random_state` takes: an integer, a `RandomState` or None.
Seed: TypeAlias = Any
