"""The manual and the public docstrings agree with the code."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest
from matplotlib import pyplot

import riata
import riata.plot
from riata.families import Family
from riata.solvers import SOLVERS

REPOSITORY_ROOT = Path(__file__).parents[2]
PACKAGE_DIRECTORY = REPOSITORY_ROOT / "src" / "riata"
ARCHITECTURE_PAGE = "docs/architecture.md"
PAGES = [
    "README.md",
    *(f"docs/{page.name}" for page in sorted(REPOSITORY_ROOT.glob("docs/*.md"))),
]
# The other methods of a family are its interface to the solvers.
PUBLIC_FAMILY_METHODS = {"apply_inverse_link", "compute_variance", "to_string"}
PUBLIC_OBJECTS = {
    **{name: getattr(riata, name) for name in riata.__all__},
    **{f"plot.{name}": getattr(riata.plot, name) for name in riata.plot.__all__},
}


def read_page(page):
    return (REPOSITORY_ROOT / page).read_text("utf-8")


def extract_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", read_page(page), re.DOTALL)


def list_heading_anchors(path):
    prose = re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def extract_table_keys(page, heading):
    """Return the code in the first column of the table under a second-level heading."""
    section = read_page(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| `([^`]+)` \|", section, re.MULTILINE)


def iter_public_callables():
    """Yield the qualified name and object of each public function, class and method."""
    seen_methods = set()
    for name, public_object in PUBLIC_OBJECTS.items():
        yield name, public_object
        if not inspect.isclass(public_object) or issubclass(public_object, Exception):
            continue
        for method_name, method in inspect.getmembers(public_object, inspect.isfunction):
            is_public = method.__module__.startswith("riata") and not method_name.startswith("_")
            if issubclass(public_object, Family):
                is_public = method_name in PUBLIC_FAMILY_METHODS
            if is_public and method not in seen_methods:
                seen_methods.add(method)
                yield f"{name}.{method_name}", method


PUBLIC_CALLABLES = dict(iter_public_callables())


def parse_docstring_sections(docstring):
    _, *titles_and_bodies = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(titles_and_bodies[::2], titles_and_bodies[1::2], strict=True))


def list_section_entries(section):
    """Return the names that a Parameters or Attributes section describes."""
    declarations = re.findall(r"^([\w*][^:\n]*)", section, re.MULTILINE)
    return {name.strip(" *") for declaration in declarations for name in declaration.split(",")}


@pytest.mark.parametrize("page", [page for page in PAGES if extract_python_blocks(page)])
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    exec("\n".join(extract_python_blocks(page)), {})
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    page_path = REPOSITORY_ROOT / page
    for link in re.findall(r"\]\(([^):]+)\)", read_page(page)):
        relative_path, _, anchor = link.partition("#")
        target = page_path.parent / relative_path if relative_path else page_path
        assert target.exists(), link
        assert not anchor or anchor in list_heading_anchors(target), link


def test_readme_links_every_page():
    linked_pages = set(re.findall(r"\]\((docs/[^)#]+\.md)", read_page("README.md")))
    assert set(PAGES) - linked_pages == {"README.md", "docs/index.md"}


def test_architecture_page_names_existing_paths():
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.md|\.rst))`", read_page(ARCHITECTURE_PAGE))
    assert len(paths) > 50
    for path in paths:
        assert (PACKAGE_DIRECTORY / path).exists() or (REPOSITORY_ROOT / path).exists(), path


def test_architecture_page_names_existing_identifiers():
    source = "".join(path.read_text("utf-8") for path in PACKAGE_DIRECTORY.rglob("*.py"))
    dotted_names = re.findall(r"`([\w.]+)(?<!\.py)`", read_page(ARCHITECTURE_PAGE))
    identifiers = {part for name in dotted_names for part in name.split(".")}
    assert len(identifiers) > 50
    assert identifiers - set(re.findall(r"\w+", source)) == set()


def test_layer_table_matches_import_contract():
    contracts = tomllib.loads(read_page("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    [expected] = [contract["layers"] for contract in contracts if contract["type"] == "layers"]
    layers = extract_table_keys(ARCHITECTURE_PAGE, "Layers")
    assert [Path(layer).stem for layer in layers] == expected


def test_decision_table_lists_solvers_in_order():
    names = extract_table_keys(ARCHITECTURE_PAGE, "Solver selection")
    assert names == [solver.name for solver in SOLVERS]


def test_api_reference_lists_every_public_name():
    listed_names = re.findall(r"^   ([\w.]+)$", read_page("docs/api.rst"), re.MULTILINE)
    assert sorted(listed_names) == sorted(PUBLIC_OBJECTS)


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_public_docstring_describes_parameters_results_and_example(name):
    public_callable = PUBLIC_CALLABLES[name]
    docstring = inspect.getdoc(public_callable)
    sections = parse_docstring_sections(docstring)
    assert "{parameters}" not in docstring
    assert ">>>" in sections.get("Examples", "")

    if inspect.isclass(public_callable):
        if "Parameters" not in sections:  # a result class, which users do not construct
            assert "Attributes" in sections
            return
        signature = inspect.signature(public_callable.__init__)
    else:
        signature = inspect.signature(public_callable)
        assert signature.return_annotation is None or "Returns" in sections

    parameter_names = set(signature.parameters) - {"self", "args", "kwargs"}
    assert parameter_names <= list_section_entries(sections.get("Parameters", ""))
