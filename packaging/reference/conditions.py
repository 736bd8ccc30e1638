"""Finds the conditions in the source, so that a new one needs no entry anywhere else.

A condition is a member of a `ConditionCode` enum, or a call of `Condition` with a literal code.
"""

import ast
import importlib
import re
from collections.abc import Iterator
from pathlib import Path

import nodeagent
from nodeagent.model.condition import ConditionCode
from reference.catalogue import Entry, codes

SOURCE = Path(nodeagent.__file__).parent
AREAS = {
    "Disks": ["disks"],
    "Accelerators": ["accelerators"],
    "The node": ["health", "agent/node_state.py"],
}


def by_area() -> dict[str, list[Entry]]:
    found: dict[str, dict[str, str]] = {area: {} for area in AREAS}
    for area, places in AREAS.items():
        paths = (it for place in places for it in (SOURCE / place, *(SOURCE / place).rglob("*")))
        for path in sorted(it for it in paths if it.suffix == ".py"):
            for code, meaning in _in_file(path):
                found[area].setdefault(code, meaning)
    return {area: [Entry(*it) for it in sorted(entries.items())] for area, entries in found.items()}


def _in_file(path: Path) -> Iterator[Entry]:
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(name, [ast.Name(ConditionCode.__name__)]):
                module = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
                yield from codes(getattr(importlib.import_module(module), name))
            case ast.Call(
                ast.Name("Condition"), [ast.Constant() | ast.JoinedStr() as code, message, *rest]
            ):
                level = re.search(r"Health\.(\w+)", "".join(map(ast.unparse, rest[:1])))
                text = _text(_value(message, tree))
                text = "its message gives the cause" if text == "…" else text
                yield Entry(
                    _text(code).replace("…", "*"), f"{text} ({level[1].lower()})" if level else text
                )


def _value(expression: ast.expr, tree: ast.Module) -> ast.expr:
    """For a name, return what was last assigned to it."""
    assigned = [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        and node.lineno < expression.lineno
        and ast.unparse(node.targets[0]) == ast.unparse(expression)
    ]
    return max(assigned, key=lambda value: value.lineno, default=expression)


def _text(expression: ast.expr) -> str:
    match expression:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return re.sub("…+", "…", "".join(map(_text, parts)))
        case ast.BinOp(first) | ast.IfExp(body=first):
            return _text(first)
    return "…"
