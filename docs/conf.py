"""Build the site with `python -m sphinx -W docs docs/_build`."""

import sklearn_wuq

project = "sklearn_wuq"
author = "the sklearn_wuq developers"
copyright = f"2027, {author}"
release = sklearn_wuq.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 2
numpydoc_show_class_members = False
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, ClassifierMixin, TransformerMixin, tuple",
    # These come from scikit-learn, and link to its manual.
    "exclude-members": "get_metadata_routing, set_fit_request, set_output, set_score_request",
}
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"penguins\.py",
    "abort_on_example_error": True,
}
