"""systemd/nodeagent.toml: every setting, commented out, below its description."""

import textwrap

from reference import catalogue

HEADER = """\
# nodeagent's settings. Nothing here needs changing on Google Cloud, AWS or Azure.
#
# Each line shows a setting's default, or an example where the comment says "Unset".
# Files in conf.d/, NODEAGENT_SECTION_KEY variables and flags override this file, in that order.
# `nodeagent config` shows the result. Times are in seconds.
"""


def render() -> str:
    lines = []
    for section, settings in catalogue.settings().items():
        lines += ["", f"[{section}]"]
        for setting in settings:
            lines += (f"# {line}" for line in textwrap.wrap(setting.meaning, 98))
            lines.append(f"#{setting.name} = {setting.default or setting.example}")
    return HEADER + "\n".join(lines) + "\n"
