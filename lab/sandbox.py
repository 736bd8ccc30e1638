"""A throwaway node: its own namespaces, and a /dev that holds only loop devices made for it."""

import contextlib
import ctypes
import fcntl
import json
import os
import random
import stat
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[1]
INIT = Path(__file__).with_name("sandbox_init.sh")
BY_ID = "/dev/disk/by-id"
MIB = 2**20
GIB = 2**30
NOBODY = 65534
LOOP_CTL_ADD, LOOP_CTL_REMOVE = 0x4C80, 0x4C81
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/run/home",
    "LANG": "C.UTF-8",
}


@dataclass
class LoopDisk:
    image: Path
    device: str
    links: tuple[str, ...]
    # The kernel detaches the device when this closes, even if the tests are killed.
    keeper: int
    added: bool = False

    @classmethod
    def attach(cls, image, links, sector_size, unwritten=False):
        """A count of writes outlasts a detach, so an `unwritten` disk gets a new device."""
        which = _add_loop_device() if unwritten else "--find"
        losetup = ["losetup", "--show", f"--sector-size={sector_size}", which, image]
        device = subprocess.check_output(losetup, text=True, env=ENVIRONMENT).strip()
        keeper = os.open(device, os.O_RDONLY)
        subprocess.run(["losetup", "--detach", device], check=True, env=ENVIRONMENT)
        return cls(image, device, links, keeper, unwritten)

    def detach(self):
        os.close(self.keeper)
        for _ in range(100 if self.added else 0):
            with contextlib.suppress(OSError):  # A sandbox that has just ended may still hold it.
                return _loop_control(LOOP_CTL_REMOVE, int(self.device.removeprefix("/dev/loop")))
            time.sleep(0.01)
        return None

    @property
    def number(self):
        return os.fstat(self.keeper).st_rdev


def _add_loop_device():
    while True:
        number = random.SystemRandom().randrange(1000, 100_000)
        with contextlib.suppress(FileExistsError):
            return f"/dev/loop{_loop_control(LOOP_CTL_ADD, number)}"


def _loop_control(request, number):
    with Path("/dev/loop-control").open("rb") as control:
        return fcntl.ioctl(control, request, number)


class Runner:
    """Runs programs on this machine itself, so give it only those that ignore its state."""

    def __init__(self):
        self._processes = []

    def start(self, *argv, env=None, **popen_options):
        process = subprocess.Popen(
            list(map(str, argv)),
            env=ENVIRONMENT | (env or {}),
            **{"text": True, "stdin": subprocess.DEVNULL} | popen_options,
        )
        self._processes.append(process)
        return process

    def run(self, *argv, status=0, timeout=120, **options):
        """Run a program, and check its exit status unless `status` is None."""
        process = self.start(*argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        self._processes.remove(process)
        assert status in (None, process.returncode), (
            f"{argv} exited with {process.returncode}, not {status}\n{stdout}\n{stderr}"
        )
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def shell(self, script, **options):
        return self.run("bash", "-euc", script, **options).stdout

    def nodeagent(self, *arguments, **options):
        result = self.run("nodeagent", *arguments, **options)
        assert_no_crash(str(result.stderr))
        return result

    def json(self, *arguments, **options):
        return json.loads(self.nodeagent(*arguments, "--json", **options).stdout)


class Sandbox(Runner):
    """/etc, /home and /var/lib are overlays that outlive `reboot`; /dev, /run, /mnt start empty."""

    def __init__(self, folder, hostname="sandbox"):
        super().__init__()
        self.folder = Path(folder)
        self.hostname = hostname
        self.disks = []
        self.pid = None
        self._images_made = 0

    def __enter__(self):
        self.boot()
        return self

    def __exit__(self, *_):
        self.shut_down()
        for disk in self.disks:
            disk.detach()

    def boot(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        namespaces = ["--mount", "--net", "--uts", "--pid", "--fork", "--kill-child"]
        needed = [CHECKOUT, Path(sys.executable).resolve()]
        self._init = subprocess.Popen(
            ["unshare", *namespaces, "bash", INIT, self.folder, self.hostname, *_closed(needed)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
            start_new_session=True,
        )
        if self._init.stdout.readline() != b"ready\n":
            raise RuntimeError("the sandbox did not start; it needs root")
        self.pid = psutil.Process(self._init.pid).children()[0].pid
        for disk in self.disks:
            self._plug(disk)

    def shut_down(self):
        for process in self._processes:
            with process:
                process.kill()
        self._processes.clear()
        self._init.communicate()
        self.pid = None

    def reboot(self):
        self.shut_down()
        self.boot()

    def add_disk(self, *links, size=512 * MIB, image=None, sector_size=512, unwritten=False):
        """Plug in a disk, blank unless given an image. Links are relative to /dev/disk/by-id."""
        if image is None:
            self._images_made += 1
            image = self.folder / f"disk{self._images_made}.img"
            image.touch()
            os.truncate(image, size)
        disk = LoopDisk.attach(image, links, sector_size, unwritten)
        self.disks.append(disk)
        self._plug(disk)
        return disk

    def add_google_ssds(self, count, **options):
        return [self.add_disk(f"google-local-ssd-{index}", **options) for index in range(count)]

    def remove_disk(self, disk):
        for name in (*disk.links, disk.device):
            self.path(Path(BY_ID, name)).unlink()
        self.disks.remove(disk)
        disk.detach()

    def _plug(self, disk):
        os.mknod(self.path(disk.device), stat.S_IFBLK, disk.number)
        self.path(disk.device).chmod(0o660)
        for name in disk.links:
            link = Path(BY_ID, name)
            self.path(link).parent.mkdir(parents=True, exist_ok=True)
            self.path(link).symlink_to(os.path.relpath(disk.device, link.parent))

    def path(self, inside):
        """A file of the sandbox, as seen from outside. Absolute symlinks there lead outside."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def write(self, inside, text):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def configure(self, toml):
        self.write("/etc/nodeagent/nodeagent.toml", toml)

    def start(self, *argv, user=None, **options):
        """Start a program inside. The result's pid is the program's own, so signals reach it."""
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--net", "--uts"]
        if user is not None:
            enter += [f"--setuid={user}", f"--setgid={user}"]
        with _children_born_in(self.pid):
            return super().start(*enter, "--", *argv, **options)


def assert_no_crash(log):
    assert "Traceback" not in log, log
    assert "internal error" not in log, log


def _closed(paths):
    """The folders above these paths that keep other users out, such as /root."""
    parents = {parent for path in paths for parent in path.parents}
    return sorted(folder for folder in parents if not folder.stat().st_mode & stat.S_IXOTH)


@contextlib.contextmanager
def _children_born_in(pid):
    _enter_pid_namespace(pid)
    try:
        yield
    finally:
        _enter_pid_namespace("self")


def _enter_pid_namespace(pid):
    with Path(f"/proc/{pid}/ns/pid").open("rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns failed")
