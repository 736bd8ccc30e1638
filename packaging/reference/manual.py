"""The man page: nodeagent.1.in, with the commands and exit codes filled in."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from nodeagent.version import __version__
from reference import catalogue


def render() -> str:
    template = Path(__file__).with_name("nodeagent.1.in").read_text()
    return template.format(
        version=__version__,
        commands="\n".join(_commands()),
        exit_codes="\n".join(_items(catalogue.exit_codes())),
    )


def _commands() -> Iterator[str]:
    for command in catalogue.commands():
        yield f".SS {_roff(f'nodeagent {command.name}')}"
        yield _roff(command.meaning)
        yield from _items([*command.arguments, *command.options])


def _items(entries: Iterable[catalogue.Entry]) -> Iterator[str]:
    return (f".TP\n.B {_roff(name)}\n{_roff(meaning)}" for name, meaning in entries)


def _roff(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-")
