"""Chooses the tests of `pytest -m quick`: all whose code, helpers and fixtures name nothing that is slow to start.

A new test sorts itself, and only its first cases are taken. A few that are marked by hand run from end to end.
"""

import inspect
from collections import Counter
from functools import cache
from types import CodeType

import pytest

from tests.support import ROOT

# Modules, and all that is in them.
COSTLY = (
    *("subprocess", "multiprocessing", "ray", "mlflow", "playwright", "benchmarks"),
    "orchestrator.environments.build.building",
    "orchestrator.environments.resolve.resolving",
    "orchestrator.execution.ray",
    "orchestrator.store.mlflow",
    "orchestrator.workflows.sweep.run",
    "orchestrator.workflows.sweep.session",
)
MOST_CASES = 2  # of a parametrised test
QUICK_FOLDERS = pytest.StashKey[set[str]]()


def _names(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _home(thing):
    return thing.__name__ if inspect.ismodule(thing) else thing.__module__ or ""


@cache
def _named_by(thing):
    """The modules, classes and functions that one of the tests' own functions or classes names."""
    if inspect.ismodule(thing) or not _home(thing).startswith("tests."):
        return []
    if inspect.isclass(thing):
        found = [*thing.__bases__, *vars(thing).values()]
    else:
        names = list(_names(thing.__code__))
        found = [thing.__globals__.get(name) for name in names]
        ours = [one for one in found if inspect.ismodule(one) and one.__name__.startswith(("tests", "orchestrator"))]
        found += [getattr(module, name, None) for module in ours for name in names]
    found = [inspect.unwrap(one) if inspect.isfunction(one) else one for one in found]
    return [one for one in found if inspect.ismodule(one) or inspect.isclass(one) or inspect.isfunction(one)]


def is_costly(*functions):
    waiting, seen = list(functions), set(functions)
    while waiting:
        thing = waiting.pop()
        is_ours = inspect.isfunction(thing) and _home(thing).startswith("tests.")
        modules = [_home(thing), *(_names(thing.__code__) if is_ours else ())]  # a function may import for itself
        if any(f"{module}.".startswith(f"{name}.") for module in modules for name in COSTLY):
            return True
        new = set(_named_by(thing)) - seen
        seen |= new
        waiting += new
    return False


def _functions_of(item):
    test = item.function.hypothesis.inner_test if hasattr(item.function, "hypothesis") else item.function
    fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
    return [inspect.unwrap(function) for function in (test, *fixtures) if inspect.isfunction(function)]


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: starts nothing slow, or is one of a few that run from end to end")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    cases = Counter()
    for item in items:
        cases[item.function] += 1
        if cases[item.function] <= MOST_CASES and not (
            item.get_closest_marker("slow") or is_costly(*_functions_of(item))
        ):
            item.add_marker("quick")
    quick = (item for item in items if item.get_closest_marker("quick"))
    config.stash[QUICK_FOLDERS] = {item.path.relative_to(ROOT / "tests").parts[0] for item in quick}
