"""Prints the flags and the Python API of whichever nodeagent it imports, a fact on each line.

It runs on a node that has joined a cluster, in which one record is bad.
"""

import inspect
from operator import attrgetter

import typer

import nodeagent
from nodeagent.cli.app import build_app


def usage(name, command):
    required = [each for each in command.params if each.required]
    yield f"command {name}"
    yield from (f"{name} needs at most {most} arguments" for most in range(len(required), 4))
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            names = ["ARGUMENT", *["ARGUMENT..."] * (parameter.nargs < 0)]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            names = [flag if parameter.is_flag else f"{flag} VALUE" for flag in names]
            names += [f"{flag} more than once" for flag in names if parameter.multiple]
        for each in names:
            yield f"{name} takes {each}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"{name} takes {each} {choice}"
            if parameter.default:
                yield f"{name} {each} is {parameter.default} by default"


def signature(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        yield f"{name} takes {each.name}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {each.name} in place {place}"
        if each.default is not each.empty:
            yield f"{name} has {each.name}={each.default!r}"


def python_api():
    for name in nodeagent.__all__:
        yield f"nodeagent.{name}"
        value = getattr(nodeagent, name)
        if inspect.isfunction(value):
            yield from signature(name, value)
        elif issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__)
            yield from signature(name, value)
    yield from signature("DeviceName", nodeagent.DeviceName)
    for name, member in inspect.getmembers(nodeagent.DeviceName):
        if not name.startswith("_"):
            yield f"DeviceName.{name}"
            yield from signature(f"DeviceName.{name}", member) if callable(member) else ()


def stable_fields():
    cluster, me = nodeagent.membership(), nodeagent.this_member()
    device = "type ordinal vendor model uuid pci_address numa_node memory_bytes"
    for name, value, fields in (
        ("Membership", cluster, "cluster generation members bad_records"),
        ("a bad record", cluster.bad_records[0], "key problem"),
        ("Member", me, "node job task address state ready reasons advertisement.scratch_dirs"),
        ("a reason", me.reasons[0], "code message"),
        ("a device", me.advertisement.devices[1], device),
    ):
        for field in fields.split():
            found = attrgetter(field)(value)
            kinds = (kind for kind in (bool, int, str, tuple) if isinstance(found, kind))
            yield from (f"{name} has the {kind.__name__} {field}" for kind in kinds)


root = typer.main.get_command(build_app())
for name, command in {"nodeagent": root, **root.commands}.items():
    print(*usage(name, command), sep="\n")
print(*python_api(), *stable_fields(), sep="\n")
