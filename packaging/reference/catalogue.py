"""Reads the commands, settings, codes and exit codes out of the code, each with its description."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

import msgspec
import typer

from nodeagent import command, config, errors
from nodeagent.cli.app import build_app
from nodeagent.cli.main import INTERRUPTED


class Entry(NamedTuple):
    name: str
    meaning: str


class CommandEntry(NamedTuple):
    name: str
    arguments: tuple[Entry, ...]
    options: tuple[Entry, ...]
    meaning: str


class SettingEntry(NamedTuple):
    name: str
    default: str | None
    """As TOML. None if the setting is unset."""
    example: str | None
    meaning: str


def commands() -> Iterator[CommandEntry]:
    group: Any = typer.main.get_command(build_app())
    for name, each in group.commands.items():
        context = typer.Context(each)
        arguments, options = [], []
        for parameter in each.params:
            if record := parameter.get_help_record(context):
                meaning = _one_line(parameter.help or "")
                if parameter.param_type_name == "argument":
                    arguments.append(Entry(parameter.metavar or parameter.name.upper(), meaning))
                else:
                    options.append(Entry(record[0], meaning))
        yield CommandEntry(name, tuple(arguments), tuple(options), _one_line(each.help))


def settings() -> dict[str, list[SettingEntry]]:
    """Return the settings of each section."""
    return {name: list(_settings_of(section)) for name, section in config.SECTIONS.items()}


def _settings_of(section: type[msgspec.Struct]) -> Iterator[SettingEntry]:
    descriptions, defaults = _attribute_docstrings(section), section()
    for name in section.__struct_fields__:
        meaning, _, example = descriptions[name].partition(" Example: ")
        default = msgspec.to_builtins(getattr(defaults, name))
        toml = None if default is None else msgspec.json.encode(default).decode()
        yield SettingEntry(name, toml and toml.replace(",", ", "), example or None, meaning)


def codes(kind: type[Enum]) -> list[Entry]:
    """Return the members of an enum. A value that ends in `_` stands for a family of codes."""
    descriptions = _attribute_docstrings(kind)
    return [
        Entry(each.value + "*" * each.value.endswith("_"), descriptions[each.name]) for each in kind
    ]


def exit_codes() -> list[Entry]:
    failures = (
        *(errors.UsageError, errors.RefusedError, errors.UnavailableError, errors.NeedsRootError),
        *(errors.SettingsError, command.CannotRunError, command.NoSuchCommandError),
    )
    return [
        Entry("0", "Done, or nothing to do."),
        Entry(str(errors.NodeAgentError.exit_code), "Failed."),
        *(Entry(str(each.exit_code), summary(each)) for each in failures),
        Entry(str(INTERRUPTED), "Interrupted by Ctrl-C. `serve` stops with 0."),
        Entry("any", "`exec` and `run` also give the job's own."),
    ]


def summary(kind: type) -> str:
    return _one_line((kind.__doc__ or "").partition("\n\n")[0])


def _attribute_docstrings(kind: type) -> dict[str, str]:
    """Return the string below each attribute of a class. Python keeps these only in the source."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in itertools.pairwise(definition.body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = _one_line(text)
    return found


def _one_line(text: str) -> str:
    return " ".join(text.split())
