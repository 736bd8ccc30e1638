"""Tells systemd how the service is doing, as sd_notify(3) describes."""

import math
import os
import socket
import time

import structlog

from nodeagent.log import printable

log = structlog.get_logger()

SEND_TIMEOUT = 1
PINGS_PER_TIMEOUT = 4


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child process speaks for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._announced = False
        self._next_ping = 0.0
        timeout = int(microseconds) / 1e6 if watched and microseconds.isdecimal() else 0
        self.ping_interval = timeout / PINGS_PER_TIMEOUT or math.inf

    def ready(self) -> None:
        if not self._announced:
            self._announced = True
            self._send("READY=1")

    def status(self, text: str) -> None:
        self._send(f"STATUS={printable(text)}")

    def alive(self) -> None:
        """Call it at least every `ping_interval`, for as long as all is well."""
        if self.ping_interval < math.inf and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + self.ping_interval
            self._send("WATCHDOG=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.settimeout(SEND_TIMEOUT)
                manager.sendto(message.encode(), self._address)
        except OSError as error:
            log.warning("cannot notify systemd", error=str(error))
