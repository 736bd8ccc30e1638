import ast
import re
from collections import defaultdict

from lab.sandbox import CHECKOUT


def defined_in(module):
    for node in ast.parse(module.read_text()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from (target.id for target in node.targets if isinstance(target, ast.Name))


def test_the_name_of_a_public_type_has_one_meaning():
    homes = defaultdict(list)
    for module in (CHECKOUT / "nodeagent").rglob("*.py"):
        for name in filter(re.compile("[A-Z][a-z]").match, defined_in(module)):
            homes[name].append(str(module.relative_to(CHECKOUT)))
    assert "Fitness" in homes
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}
