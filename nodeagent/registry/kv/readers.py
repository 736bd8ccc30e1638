"""Keeps those who may only read the SQLite registry from blocking its owner."""

import fcntl
import os
import stat
import struct
from pathlib import Path

from nodeagent import state

# Some builds of Python lack the name.
F_OFD_SETLK = 37
# A struct flock for a shared lock on the whole file.
WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)

# Closing a file would drop the locks that SQLite holds on it in any thread of this process.
_opened: dict[int, int] = {}


def shake_off_readers(database: Path) -> bool:
    """Put a copy in the file's place, so that its readers keep only the old one locked.

    Returns False, and does nothing, while anyone is writing to it, or if it is not ours.
    """
    found = database.stat()
    if found.st_uid != os.geteuid() or not os.access(database.parent, os.W_OK):
        return False
    with state.locked(database.with_name(f"{database.name}.lock")):
        if database.stat().st_ino != found.st_ino:
            return True
        if found.st_ino not in _opened:
            _opened[found.st_ino] = os.open(database, os.O_RDONLY)
        try:
            fcntl.fcntl(_opened[found.st_ino], F_OFD_SETLK, WHOLE_FILE)
        except BlockingIOError:
            return False
        with os.fdopen(_opened.pop(found.st_ino), "rb") as old:
            state.write_atomically(database, old.read(), mode=stat.S_IMODE(found.st_mode))
            os.chown(database, found.st_uid, found.st_gid)
    return True
