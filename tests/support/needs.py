"""Tells what a test needs from what it, its fixtures and their helpers refer to."""

import functools
import inspect

OURS = "lab.", "tests."
# A class or function in lab/, and the mark for the tests that come to use it.
MARKS = {
    "sandbox.Sandbox": "root",
    "guest.Guest": "root",
    "kubernetes.Kubernetes": "kubernetes",
    "packages.package": "packages",
}


def marks_for(item):
    fixtures = [it.func for all in item._fixtureinfo.name2fixturedefs.values() for it in all[-1:]]
    return {mark for function in [item.function, *fixtures] for mark in _marks(function)}


@functools.cache
def _marks(function):
    reached, waiting = set(), [function]
    while waiting:
        if (each := waiting.pop()) not in reached:
            reached.add(each)
            waiting += _used_by(each)
    names = {f"{it.__module__}.{it.__name__}".removeprefix("lab.") for it in reached}
    return {MARKS[name] for name in names & MARKS.keys()}


@functools.cache
def _used_by(definition):
    """The tests' own classes and functions that a class or function names."""
    if inspect.isclass(definition):
        return _ours([*vars(definition).values(), *definition.__bases__])
    names = _names(definition.__code__)
    named = [definition.__globals__.get(name) for name in names]
    modules = [it for it in named if inspect.ismodule(it) and it.__name__.startswith(OURS)]
    return _ours([*named, *(vars(module).get(name) for module in modules for name in names)])


def _names(code):
    inner = (_names(it) for it in code.co_consts if inspect.iscode(it))
    return set(code.co_names).union(*inner)


def _ours(values):
    unwrapped = (inspect.unwrap(it) for it in values if callable(it))
    definitions = (it for it in unwrapped if inspect.isclass(it) or inspect.isfunction(it))
    return [it for it in definitions if str(it.__module__).startswith(OURS)]
