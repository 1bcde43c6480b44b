"""Settings for Sphinx. It reads the whole project, so that the README and the data sets' page join the site."""

import inspect
from pathlib import Path

import smc

project, release = "smc", smc.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["README.md", "datasets/README.md", "docs/*.md", "docs/*.rst", "docs/api/*.rst"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # Many classes have a member of one name.
html_theme, html_title, html_show_copyright, html_copy_source = "furo", "smc", False, False


def write_reference():
    """Write a page for each group of the public names, so that none can be left out."""
    groups = {name: {} for name in ("Functions", "Classes", "Distributions", "Results", "Errors")}
    for name in smc.__all__:
        value = getattr(smc, name)
        if inspect.ismodule(value):
            groups[f"smc.{name}"] = {f"smc.{name}.{own}": getattr(value, own) for own in value.__all__}
        else:
            package = value.__module__.split(".")[1]
            group = package.title() if package.title() in groups else "Classes"
            groups[group if inspect.isclass(value) else "Functions"][f"smc.{name}"] = value
    (folder := Path(__file__).with_name("api")).mkdir(exist_ok=True)
    for place, (title, members) in enumerate(groups.items()):
        entries = [entry(name, value) for name, value in members.items()]
        (folder / f"{place:02}-{title}.rst").write_text(
            "\n\n".join([f"{title}\n{'=' * len(title)}", *entries]), "utf-8"
        )


def entry(name, value):
    if not inspect.isclass(value):
        return f".. autofunction:: {name}"
    is_made_by_users = not any(word.startswith("_") for word in getattr(value, "__dataclass_fields__", ()))
    inherited = "object, tuple, BaseException, Mapping"
    return f".. autoclass:: {name}{'' if is_made_by_users else '()'}\n   :members:\n   :inherited-members: {inherited}"


write_reference()
