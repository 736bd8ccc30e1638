"""`nodeagent serve` in a sandbox, seen as systemd, Prometheus and the kernel see it."""

import contextlib
import socket
import struct
import tempfile
import threading
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from lab.network import entered, eventually
from lab.sandbox import assert_no_crash

METRICS = "127.0.0.1:9477"
NETLINK_KOBJECT_UEVENT = 15
NLMSG_MIN_TYPE, NLM_F_REQUEST = 16, 1


class Served:
    """Runs until `stop`, or until the sandbox shuts down. It starts out past READY=1."""

    def __init__(self, sandbox, *arguments, env=None):
        self.sandbox = sandbox
        self.notifications = []
        folder = Path(tempfile.mkdtemp(dir=sandbox.path("/run")))
        manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        manager.bind(str(folder / "notify"))
        env = {"NOTIFY_SOCKET": f"/run/{folder.name}/notify"} | (env or {})
        self._log = sandbox.folder / f"{folder.name}.log"
        with self._log.open("w") as log:
            self.process = sandbox.start("nodeagent", "serve", *arguments, env=env, stderr=log)
        self._listener = threading.Thread(target=self._listen, args=(manager,), daemon=True)
        self._listener.start()
        self.until(lambda: "READY=1" in self.notifications)

    def _listen(self, manager):
        with manager:
            manager.settimeout(0.2)
            while True:
                ended = self.process.poll() is not None
                try:
                    self.notifications.append(manager.recv(2**16).decode())
                except TimeoutError:
                    if ended:
                        return

    @property
    def log(self):
        return self._log.read_text()

    @property
    def status(self):
        return [text for text in self.notifications if text.startswith("STATUS=")][-1]

    def until(self, condition):
        """Wait for a condition, which the daemon must live to see."""

        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        try:
            return eventually(holds)
        except AssertionError as error:
            error.add_note(self.log)
            raise

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        self._listener.join()
        assert_no_crash(self.log)

    def get(self, path, address=METRICS):
        with entered(self.sandbox), urllib3.PoolManager(retries=False, timeout=30) as http:
            return http.request("GET", f"http://{address}{path}")

    def scrape(self, address=METRICS):
        return self.get("/metrics", address).data.decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels, or None if there are none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == f"nodeagent_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


@contextlib.contextmanager
def uevents(sandbox):
    """A function that has the kernel announce an event, in the sandbox's network namespace only."""
    with entered(sandbox):
        kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_KOBJECT_UEVENT)

    def announce(action, subsystem, path="/devices/pci0000:10/0000:10:00.0"):
        fields = f"{action}@{path}", f"ACTION={action}", f"DEVPATH={path}", f"SUBSYSTEM={subsystem}"
        body = "".join(f"{field}\0" for field in fields).encode()
        header = struct.pack("=IHHII", 16 + len(body), NLMSG_MIN_TYPE, NLM_F_REQUEST, 0, 0)
        kernel.sendto(header + body, (0, 0))

    with kernel:
        yield announce
