"""docs/reference.md: the commands, settings, conditions and exit codes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from reference import catalogue, conditions
from reference.catalogue import CommandEntry, Entry

HEADER = """\
# Reference

[Commands](#commands), [shared options](#shared-options), [settings](#settings),
[conditions](#conditions) and [exit codes](#exit-codes). `scripts/reference` writes this page from
the code."""


def render() -> str:
    return "\n\n".join([HEADER, *_commands(), *_settings(), *_conditions(), *_exit_codes()]) + "\n"


def _commands() -> Iterator[str]:
    commands = list(catalogue.commands())
    uses = Counter(option for command in commands for option in command.options)
    shared = [option for option, count in uses.items() if count > 2]
    yield "## Commands"
    for command in commands:
        yield from _command(command, shared)
    yield "## Shared options"
    yield _list(shared)


def _command(command: CommandEntry, shared: Sequence[Entry]) -> Iterator[str]:
    yield f"### {command.name}"
    flags = [option.name.split()[0] for option in command.options if option in shared]
    yield command.meaning + (f" Shared: `{' '.join(flags)}`" if flags else "")
    if own := [*command.arguments, *(each for each in command.options if each not in shared)]:
        yield _list(own)


def _settings() -> Iterator[str]:
    yield "## Settings"
    yield "Each is shown with its default. [Settings](settings.md) says where to put them."
    for section, settings in catalogue.settings().items():
        yield f"### [{section}]"
        entries = (
            Entry(f"{each.name} = {each.default}" if each.default else each.name, each.meaning)
            for each in settings
        )
        yield _list(entries)


def _conditions() -> Iterator[str]:
    yield "## Conditions"
    for area, entries in conditions.by_area().items():
        yield f"### {area}"
        yield _list(entries)


def _exit_codes() -> Iterator[str]:
    yield "## Exit codes"
    yield _list(catalogue.exit_codes())


def _list(entries: Iterable[Entry]) -> str:
    return "\n".join(f"- `{name}`: {meaning}" for name, meaning in entries)
