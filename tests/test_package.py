"""The shape of the package: its layers and its docstrings."""

import ast
import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import sklearn_wuq as wuq

ROOT = Path(wuq.__file__).parent
LAYERS = ["_utils", "distributions", "measures", "_members", "_calibration", "_novelty"]
LAYERS += ["_estimators", "_rejection", "metrics", "inspection", "plot", "_stored"]
PUBLIC = [
    getattr(module, name)
    for module in (wuq, wuq.distributions, wuq.inspection, wuq.measures, wuq.metrics, wuq.plot)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_imports_run_one_way_and_use_only_scikit_learn_s_public_names():
    def rank(name):
        return LAYERS.index(name) if name in LAYERS else -1

    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        for package, *parts in imports(path):
            # Loading an old pickle is the one call that goes the other way.
            if package == "sklearn_wuq" and parts != ["_stored", "migrate"]:
                assert rank(parts[0]) <= rank(path.relative_to(ROOT).parts[0]), path
            if package == "sklearn" and parts != ["utils", "_safe_indexing"]:
                assert not any(part.startswith("_") for part in parts), path


REPORTS = ["metrics", "inspection", "plot"]


@pytest.mark.parametrize("layer", REPORTS)
def test_reports_use_only_what_users_can(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for *module, name in imports(path):
            if module[0] == "sklearn_wuq" and module[1] not in ["_utils", *REPORTS]:
                assert getattr(import_module(".".join(module)), name) in PUBLIC, (path, name)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                is_own = getattr(node.value, "id", None) == "self"
                assert is_own or node.attr in ("_fields", "_asdict", "_replace"), (path, node.attr)
            if isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
                assert not getattr(node.args[1], "value", "").startswith("_"), path


def test_constructors_only_keep_what_they_are_given():
    # The first three check what a user gives them, and the others are a solver's working memory.
    exempt = {"Empirical", "Dirichlet", "PromiseMonitor", "_Iterate", "_NewtonSystem"}
    for path in ROOT.rglob("*.py"):
        for cls in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(cls, ast.ClassDef) and cls.name not in exempt:
                inits = (n for n in cls.body if getattr(n, "name", "").endswith("init__"))
                nodes = (node for init in inits for node in ast.walk(init))
                assert not any(isinstance(node, ast.Call) for node in nodes), cls.name


@pytest.mark.parametrize("item", list(dict.fromkeys(PUBLIC)), ids=lambda item: item.__name__)
def test_the_examples_in_docstrings_run(item):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(item, module=False, globs={}):
        assert not runner.run(example).failed


# A named tuple lists its fields as attributes.
@pytest.mark.parametrize("item", [item for item in PUBLIC if not hasattr(item, "_fields")])
def test_docstrings_list_the_parameters_of_the_signature(item):
    section = re.search(r"Parameters\n-+\n(.*?)(\n\n[\w ]+\n-+|$)", inspect.getdoc(item), re.DOTALL)
    entries = re.findall(r"^\**([\w, ]+) : ", section[1], re.MULTILINE) if section else []
    assert ", ".join(entries) == ", ".join(inspect.signature(item).parameters)
