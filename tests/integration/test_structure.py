"""The structure of the package: its imports, and the docstrings of its public names."""

import graphlib
import inspect
import re
from operator import attrgetter
from pathlib import Path

import grimp
import pytest

import riata
import riata.plot
from tests.support.datasets import ALL_ESTIMATOR_CLASSES

SOURCE_FILES = sorted(Path(riata.__file__).parent.rglob("*.py"))
PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": value
    for module in (riata, riata.plot)
    for name in module.__all__
    if callable(value := getattr(module, name))
}
PUBLIC_CLASSES = [value for value in PUBLIC_OBJECTS.values() if inspect.isclass(value)]
PUBLIC_FUNCTIONS = [value for value in PUBLIC_OBJECTS.values() if not inspect.isclass(value)]
SECTION_PATTERN = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)


def test_modules_have_no_import_cycle():
    """Lazy imports, imports in functions and TYPE_CHECKING imports all count."""
    graph = grimp.build_graph("riata", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(imports) == len(SOURCE_FILES)
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError


def test_no_import_is_hidden_in_a_string():
    pattern = re.compile(r"\bimport_module\b|\b__import__\b")
    assert [path for path in SOURCE_FILES if pattern.search(path.read_text())] == []


def parse_sections(documented):
    """Return the text of each numpydoc section by its title."""
    _, *parts = SECTION_PATTERN.split(inspect.cleandoc(documented.__doc__ or ""))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def find_documented_names(section):
    """Return the names that begin the entries of a section, such as "row, column : int"."""
    entries = [line.partition(":")[0] for line in section.splitlines() if not line.startswith(" ")]
    return {name.strip(" *\\") for entry in entries for name in entry.split(",")}


def get_parameter_names(function):
    return {name for name in inspect.signature(function).parameters if name != "self"}


def iter_members(cls):
    """Yield the public methods and properties that Riata defines on `cls` or on its bases."""
    for name, member in inspect.getmembers_static(cls):
        function = member.fget if isinstance(member, property) else member
        is_function = inspect.isfunction(function)
        if is_function and function.__module__.startswith("riata.") and not name.startswith("_"):
            yield member


@pytest.mark.parametrize("documented", PUBLIC_OBJECTS.values(), ids=PUBLIC_OBJECTS)
def test_public_object_has_an_example(documented):
    assert ">>> " in parse_sections(documented).get("Examples", "")


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=attrgetter("__name__"))
def test_public_function_documents_its_parameters_and_result(function):
    sections = parse_sections(function)
    assert get_parameter_names(function) <= find_documented_names(sections["Parameters"])
    assert "Returns" in sections


@pytest.mark.parametrize("cls", PUBLIC_CLASSES)
def test_public_class_documents_its_parameters_or_attributes(cls):
    assert parse_sections(cls).keys() & {"Parameters", "Attributes"}


@pytest.mark.parametrize("cls", PUBLIC_CLASSES)
def test_public_methods_and_properties_have_docstrings(cls):
    for member in iter_members(cls):
        docstring = inspect.getdoc(member)
        assert docstring, member
        assert "{parameters}" not in docstring, member


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATOR_CLASSES)
def test_estimator_and_its_methods_document_every_parameter(estimator_class):
    assert "Attributes" in parse_sections(estimator_class)
    methods = filter(inspect.isfunction, iter_members(estimator_class))
    for documented in estimator_class, *methods:
        sections = parse_sections(documented)
        documented_names = find_documented_names(sections.get("Parameters", ""))
        assert get_parameter_names(documented) <= documented_names, documented
        assert "Examples" in sections, documented


@pytest.mark.parametrize("documented", [*ALL_ESTIMATOR_CLASSES, riata.path, riata.cv_path])
def test_shared_parameter_description_includes_the_type_and_default(documented):
    entry = "penalty_factor : array of shape (p,), or dict by column, default=None"
    assert entry in documented.__doc__
