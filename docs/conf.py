"""Sphinx's settings, for `make docs`."""

import gq_agent

project, release, copyright = "gq-agent", gq_agent.__version__, "The gq-agent contributors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "cyclopts.sphinx_ext"]
html_theme, html_title = "furo", f"gq-agent {release}"

default_role = "code"  # docstrings mark code as Markdown does
myst_heading_anchors = 3
smartquotes = False  # it would turn --env into a dash
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # written out, the aliases fill the screen. The docstrings say what each argument takes.
napoleon_use_ivar = True
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"
