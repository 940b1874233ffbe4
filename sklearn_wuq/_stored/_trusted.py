"""The names under which our classes appear in a stored file, of this release or an earlier one."""

import sys

from sklearn_wuq._stored import _format1, _format2, _format3


def trusted_types() -> list[str]:
    """Return the names of this package's types, for the `trusted` option of skops.

    A file also names the types of the wrapped model. Those that skops does not trust by itself,
    such as a booster's, are for you to add.

    Returns
    -------
    list of str
        Sorted names, with those that earlier releases stored.

    Examples
    --------
    >>> from sklearn_wuq import trusted_types
    >>> any(name.endswith(".RejectionClassifier") for name in trusted_types())
    True
    """
    # Importing the package has loaded all its modules.
    current = {
        f"{path}.{name}"
        for path, module in list(sys.modules.items())
        if path.startswith("sklearn_wuq.")
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == path
    }
    earlier = _format1.PATHS | _format2.PATHS | _format3.PATHS
    return sorted(current | {f"sklearn_wuq.{path}" for path in earlier})
