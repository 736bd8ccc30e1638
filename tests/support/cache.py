"""Slow things that tests need, built on first use and kept in .cache/."""

import fcntl
import hashlib
import shutil
from pathlib import Path

from tests.support.sandbox import CHECKOUT


def cached(name, inputs, build):
    """The folder that `build` fills from these bytes. One process builds while the others wait."""
    home = CHECKOUT / ".cache" / name
    folder = home / hashlib.sha256(b"".join(inputs)).hexdigest()[:12]
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            for outdated in filter(Path.is_dir, home.iterdir()):
                shutil.rmtree(outdated)
            draft = home / "draft"
            draft.mkdir()
            build(draft)
            draft.rename(folder)
    return folder
