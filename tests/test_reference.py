"""The generated files are current, and describe everything. If not, run scripts/reference."""

import re
import tomllib
from operator import attrgetter

from lab.sandbox import CHECKOUT
from nodeagent import config
from nodeagent.settings import Settings
from nodeagent.settings.values import convert
from reference import catalogue, example_settings, page

EXAMPLE = CHECKOUT / "systemd/nodeagent.toml"


def test_the_generated_files_are_current():
    assert (CHECKOUT / "docs/reference.md").read_text() == page.render()
    assert EXAMPLE.read_text() == example_settings.render()


def test_every_argument_and_option_has_help():
    entries = [(c.name, *each) for c in catalogue.commands() for each in c.arguments + c.options]
    assert ("up", "--job NAME", "The job to join. Default: worker.") in entries
    assert [(command, name) for command, name, meaning in entries if not meaning] == []


def test_a_setting_with_no_default_says_what_unset_means_and_has_an_example():
    settings = [each for section in catalogue.settings().values() for each in section]
    unset = [each.name for each in settings if each.default is None]
    assert unset == [each.name for each in settings if each.example and "Unset:" in each.meaning]


def test_the_example_file_sets_nothing_and_each_line_works_as_it_stands():
    assert config.load(EXAMPLE, environ={}).settings == Settings()

    tables = tomllib.loads(re.sub(r"(?m)^#(?=\w)", "", EXAMPLE.read_text()))
    values = {f"{name}.{key}": value for name in tables for key, value in tables[name].items()}
    assert values.keys() == config.SETTING_TYPES.keys()
    for key, value in values.items():
        default = attrgetter(key)(Settings())
        assert default in (None, convert(value, config.SETTING_TYPES[key]))
