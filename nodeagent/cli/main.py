"""The entry point, which turns every way of ending into an exit code and at most one message.

It imports the rest late, so that a Ctrl-C during those imports is already handled.
"""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from types import ModuleType
from typing import cast

INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # An import may swallow a KeyboardInterrupt, or wrap it, and there is nothing to undo yet.
    _on_interrupt(_exit_at_once)
    _open_standard_streams()
    gc.disable()  # Imports make no garbage, and looking them over slows the start and the exit.
    _import_structlog_without_rich()
    from nodeagent import log
    from nodeagent.cli import app, failure

    log.configure("info")
    failure.report_from_threads()
    arguments = sys.argv[1:]
    try:
        commands = app.build_app(next(iter(arguments), None))
        gc.freeze()
        gc.enable()
        _on_interrupt(signal.default_int_handler)
        exit_code = app.run(commands, arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = INTERRUPTED
    except Exception as error:
        exit_code = failure.report(error)
    _on_interrupt(_exit_at_once)
    _drop_unwritable_output()
    sys.exit(exit_code)


def _import_structlog_without_rich() -> None:
    """Import structlog without rich, which it would load for tracebacks that we never print.

    That saves each command at boot 0.04 s, and each daemon and supervisor 2 MiB.
    """
    if "rich" not in sys.modules:
        sys.modules["rich"] = cast(ModuleType, None)  # Python's way to mark a module as missing.
        import structlog  # noqa: F401

        del sys.modules["rich"]


def _on_interrupt(handler: Callable[..., object]) -> None:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # As a shell starts a background job.
        signal.signal(signal.SIGINT, handler)


def _exit_at_once(*_: object) -> None:
    os._exit(INTERRUPTED)


def _open_standard_streams() -> None:
    """Open /dev/null for each closed one, or a disk could get its number and our messages."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            number = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, mode, closefd=False))
        cast(io.TextIOWrapper, getattr(sys, name)).reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Close a stream that cannot be flushed, or Python would complain and change the exit code."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                stream.close()
