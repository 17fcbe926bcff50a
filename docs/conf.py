"""How Sphinx builds the manual, for `make site`. It needs no network."""

import dataclasses
import inspect
from importlib.metadata import version as installed_version
from pathlib import Path

import attention_capture
import netsci

project, author = "attngraph", "The attngraph developers"
version = release = installed_version("attngraph")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"attngraph {version}", False
nitpicky = True  # a link to a name that the API page lacks is broken too
myst_heading_anchors = 3
default_role = "code"  # docstrings put names in single backticks
smartquotes_action = "D"  # dashes alone, so that quoted values can be copied

autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints, autodoc_member_order = "none", "bysource"
napoleon_use_ivar, napoleon_attr_annotations = True, False
# As a section of its own kind, "Returns" would take all before a colon for a type.
napoleon_custom_sections = ["Returns", ("Fields of the result", "params_style")]
toc_object_entries_show_parents = "hide"

PROMISED = set((Path(__file__).parents[1] / "tests/release/promises.txt").read_text().splitlines())
PUBLIC = {*netsci.__all__, *attention_capture.__all__}


def is_not_promised(app, kind, name, member, skip, options):
    """What the manual shows must be kept, so a class shows only the members that are promised."""
    owner = app.env.current_document.autodoc_module, app.env.current_document.autodoc_class
    return skip or ".".join([*owner, name]) not in PROMISED


def add_fields_of_result(app, kind, name, function, options, lines):
    """A result's class has no entry of its own, so its attributes are listed with the function."""
    result = getattr(function, "__annotations__", {}).get("return")
    if dataclasses.is_dataclass(result) and result.__name__ not in PUBLIC:
        fields = inspect.getdoc(result).partition("Attributes:\n")[2]
        lines += ["", "Fields of the result:", *fields.splitlines(), ""] if fields else []


def hide_private_constructor(app, kind, name, value, options, signature, result):
    is_made_by_users = any(line.startswith(f"{name}(") for line in PROMISED)
    return ("", None) if kind == "class" and not is_made_by_users else None


def setup(app):
    app.connect("autodoc-skip-member", is_not_promised)
    app.connect("autodoc-process-docstring", add_fields_of_result, priority=100)  # before napoleon reads it
    app.connect("autodoc-process-signature", hide_private_constructor)
