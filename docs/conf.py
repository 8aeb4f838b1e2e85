"""Settings for Sphinx. `make docs` builds the site."""

import sys
from unittest.mock import MagicMock

project = html_title = "Orthotope"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
html_theme = "furo"
html_show_copyright = html_show_sourcelink = False

myst_heading_anchors = 4  # as on a repository's own pages, so that links work in both

default_role = "code"  # docstrings put names in `backticks`
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_mock_imports = ["jax", "matplotlib", "torch"]  # so that the site needs no other extra
sys.modules["jax.interpreters"] = MagicMock()  # autodoc's own mocks refuse item assignment
napoleon_use_param = False  # arguments that share a description share one entry
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
