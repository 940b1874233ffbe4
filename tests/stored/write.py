"""With a release installed, `python -m tests.stored.write` stores the files of its format.

A file that exists is kept, because it must stay as its release wrote it.
"""

import lzma
import pickle
from pathlib import Path

import sklearn

from sklearn_wuq._utils.storage import FORMAT
from tests.stored import (
    cases,
    edge_cases,
    format3_cases,
    format4_cases,
    service_cases,
    unusual_cases,
)

FOLDER = Path(__file__).parent
#: The modules that have `objects` and `answers`, by the ending of their files' names.
SUITES = {
    "": cases,
    "_unusual": unusual_cases,
    "_edges": edge_cases,
    "_additions": format3_cases,
    "_service": service_cases,
    "_split": format4_cases,
}


def write(suite, path):
    stored = {
        name: (pickle.dumps(item), form, suite.answers(item, form, FORMAT))
        for name, (item, form) in suite.objects().items()
    }
    content = {"scikit-learn": sklearn.__version__, "cases": stored}
    path.write_bytes(lzma.compress(pickle.dumps(content)))


if __name__ == "__main__":
    for suffix, suite in SUITES.items():
        if not (path := FOLDER / f"format{FORMAT}{suffix}.pickle.xz").exists():
            write(suite, path)
