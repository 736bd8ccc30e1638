"""Builds the packages: pins -> runtime -> tree -> deb, rpm, tarball and image."""

import os
import tomllib
from pathlib import Path

from nodeagent.version import __version__

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGING = CHECKOUT / "packaging"
# What is built under sudo is kept apart, as the checkout's owner could not replace it.
CACHE = CHECKOUT / ".cache" / ("" if os.geteuid() == CHECKOUT.stat().st_uid else "sudo")
# All that a package is made from.
SOURCES = [
    *(CHECKOUT / name for name in ("CHANGELOG.md", "README.md", "pyproject.toml")),
    *(CHECKOUT / name for name in ("docs", "nodeagent", "packaging", "systemd")),
]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
VERSION = __version__
SUMMARY: str = PROJECT["description"].removesuffix(".")
DESCRIPTION = """\
nodeagent mounts the local SSDs, finds the accelerators, and advertises them
to its cluster. Installing it formats nothing and enables nothing. Turn it on
with: systemctl enable --now nodeagent-ssds nodeagent"""

PYTHON = "3.13"
OLDEST_GLIBC = "2.28"
# Where the deb, the rpm and the image put the runtime. It runs from anywhere else too.
HOME = "/usr/lib/nodeagent"


class BuildError(Exception):
    """A failure that its message explains."""
