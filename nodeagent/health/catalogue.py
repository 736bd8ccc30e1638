"""Lists the code of every condition, for the reference. The daemon and commands do not need it."""

import importlib
import pkgutil

from nodeagent.model.condition import ConditionCode

FINDERS = ("accelerators", "disks", "health", "schedulers")


def code_enums() -> list[type[ConditionCode]]:
    """Each file's enum of codes, in the order of the files' names."""
    for name in FINDERS:
        package = importlib.import_module(f"nodeagent.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return sorted(ConditionCode.__subclasses__(), key=lambda each: each.__module__)
