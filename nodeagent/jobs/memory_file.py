"""A file that needs no room on any disk, and cannot be left behind."""

import ctypes
import os

MFD_CLOEXEC = 1


def memory_file(name: str) -> int:
    """Return its descriptor. The packages' Python is built without `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
