"""Slow things that tests need are built on first use and kept in .cache/, as the packages' are."""

import sys

from lab.sandbox import CHECKOUT

sys.path.append(str(CHECKOUT / "packaging"))

from builder import SOURCES
from builder.cache import cached, contents

__all__ = ["SOURCES", "cached", "contents"]
