"""Sphinx configuration. `make docs` builds the site, without network access."""

import riata

project = "Riata"
release = riata.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
default_role = "py:obj"
highlight_language = "none"
smartquotes = False  # quoted text in docstrings is a Python string
myst_heading_anchors = 3

autodoc_typehints = "none"  # the numpydoc sections give the types
numpydoc_show_class_members = False
# These would collide with riata.path, riata.collinearity and riata.stability on a case-insensitive
# file system.
autosummary_filename_map = {
    "riata.Collinearity": "riata.Collinearity-class",
    "riata.Path": "riata.Path-class",
    "riata.Stability": "riata.Stability-class",
}

html_theme = "furo"
html_title = f"Riata {release}"
html_show_copyright = False
html_copy_source = False


def skip_internal_member(app, object_type, name, member, skip, options):
    """Omit members inherited from other libraries, and the families' interface to the solvers."""
    module_name = getattr(getattr(member, "fget", member), "__module__", None) or ""
    if module_name.startswith("riata.families"):
        return name not in {"apply_inverse_link", "compute_variance", "to_string"}
    return skip or not module_name.startswith("riata")


def setup(app):
    app.connect("autodoc-skip-member", skip_internal_member)
