"""A QEMU guest with real systemd, udev, SCSI, NVMe and md, and no network."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from lab import guest_image
from lab.sandbox import assert_no_crash

GIB = 2**30
TIMEOUT = 600
# Under emulation a poll takes much of the one CPU from what it waits for.
SECONDS_BETWEEN_POLLS = 3
KERNEL_OPTIONS = (
    f"root=UUID={guest_image.ROOT_UUID} rw console=ttyS0 quiet panic=-1 "
    # These only cost time under emulation, or mistake a busy host for a fault.
    "cryptomgr.notests mitigations=off audit=0 no_timer_check nowatchdog tsc=reliable "
    "init_on_alloc=0 norandmaps systemd.show_status=false"
)


@dataclass
class Disk:
    """The serials local-ssd-N, local-nvme-ssd-N and AWS... get their cloud's by-id link."""

    name: str
    interface: str
    serial: str
    image: Path
    namespace: int | None = None
    """If set, it is a namespace of the one controller that all such disks share."""

    @property
    def backend(self):
        file = {"driver": "file", "filename": str(self.image), "cache": {"no-flush": True}}
        return {"driver": "raw", "node-name": self.name, "discard": "unmap", "file": file}

    @property
    def device(self):
        common = {"id": self.name, "drive": self.name, "serial": self.serial}
        if self.namespace:
            return {
                "driver": "nvme-ns",
                "bus": "shared",
                "drive": self.name,
                "nsid": self.namespace,
            }
        if self.interface == "nvme":
            return {"driver": "nvme", **common}
        google = {"vendor": "Google", "product": "EphemeralDisk", "device_id": self.serial}
        return {"driver": "scsi-hd", **common, **google}


class Channel:
    """Lines of JSON, to and from a character device of QEMU's."""

    def __init__(self):
        self._socket, self.far_end = socket.socketpair()
        self._lines = self._socket.makefile()

    def send(self, message):
        self._socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout=TIMEOUT):
        self._socket.settimeout(timeout)
        if not (line := self._lines.readline()):
            raise ConnectionError("QEMU has ended")
        return json.loads(line)

    def close(self):
        self._lines.close()
        self._socket.close()


class Guest:
    """Starts switched off: add disks and files, then `boot`.

    With `installed`, it has the working tree as the package lays it out, and both units enabled.
    `disks` is in the order that the next boot attaches them, and may be rearranged.
    """

    def __init__(self, folder, installed=True, cpus=1):
        self.folder = Path(folder)
        self.disks = []
        self.root_device = "virtio-blk-pci"
        self._cpus = cpus
        self._names = (f"disk{number}" for number in itertools.count())
        self._qemu = None
        self._root_disk = self.folder / "root.img"
        self._console = self.folder / "console.log"
        self._files = self.folder / "files"
        self._files.mkdir(parents=True)
        self._layers = [self._files, guest_image.debian()]
        if installed:
            guest_image.enable_units(self._files)
            self._layers.insert(1, guest_image.installed())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut_power()
        shutil.rmtree(self.folder)

    def boot(self, wait=True):
        """Switch on. Without `wait`, return as soon as commands run, early in the boot."""
        if not self._root_disk.exists():
            guest_image.make_root_disk(self._root_disk, self._layers)
        self._runner, self._monitor = Channel(), Channel()
        with self._runner.far_end as runner, self._monitor.far_end as monitor:
            self._qemu = subprocess.Popen(
                self._command_line(runner.fileno(), monitor.fileno()),
                stdin=subprocess.DEVNULL,
                pass_fds=(runner.fileno(), monitor.fileno()),
            )
        self._tell_qemu("qmp_capabilities")
        self._reply(TIMEOUT)
        if wait:
            self.run("systemctl", "is-system-running", "--wait", status=None)

    def _command_line(self, runner, monitor):
        debian = guest_image.debian()
        command = [
            *("nice", "-n-2", "setpriv", "--pdeathsig=KILL"),
            *guest_image.QEMU,
            *guest_image.EMULATION,
            *("-m", "1536", "-smp", str(self._cpus), "-serial", f"file:{self._console}"),
            *("-kernel", debian / "vmlinuz", "-initrd", debian / "boot/initrd"),
            *("-append", KERNEL_OPTIONS),
            *("-drive", f"file={self._root_disk},format=raw,if=none,id=root,cache=unsafe"),
            *("-device", f"{self.root_device},drive=root"),
            *("-chardev", f"socket,id=monitor,fd={monitor}", "-mon", "monitor,mode=control"),
            *("-chardev", f"socket,id=runner,fd={runner}", "-device", "virtio-serial-pci"),
            *("-device", "virtserialport,chardev=runner", "-device", "virtio-scsi-pci"),
        ]
        if any(disk.namespace for disk in self.disks):
            command += ["-device", "nvme,id=shared,serial=nvme_card"]
        for disk in self.disks:
            command += ["-blockdev", json.dumps(disk.backend), "-device", json.dumps(disk.device)]
        return command

    def shut_down(self):
        self._runner.send({"argv": ["systemctl", "poweroff"], "stdin": "", "env": []})
        self._qemu.wait(TIMEOUT)
        self.cut_power()

    def cut_power(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._qemu = None
            self._runner.close()
            self._monitor.close()

    def reboot(self):
        self.shut_down()
        self.boot()

    def add_disk(self, serial, interface="scsi", size=GIB, namespace=None):
        """Attach a blank disk, at once if the guest is running."""
        name = next(self._names)
        disk = Disk(name, interface, serial, self.folder / f"{name}.img", namespace)
        disk.image.touch()
        os.truncate(disk.image, size)
        self.disks.append(disk)
        if self._qemu:
            self._tell_qemu("blockdev-add", disk.backend)
            self._tell_qemu("device_add", disk.device)
        return disk

    def add_google_ssds(self, count, interface="scsi", **options):
        prefix = {"scsi": "local-ssd", "nvme": "local-nvme-ssd"}[interface]
        return [self.add_disk(f"{prefix}-{index}", interface, **options) for index in range(count)]

    def remove_disk(self, disk):
        """Detach a disk, at once if the guest is running. Its image stays."""
        self.disks.remove(disk)
        if self._qemu:
            self._tell_qemu("device_del", {"id": disk.name})

    def replace_disk(self, disk, serial=None):
        """Swap a disk for a blank one, as a cloud's stop and start does."""
        self.remove_disk(disk)
        size = disk.image.stat().st_size
        return self.add_disk(serial or disk.serial, disk.interface, size, disk.namespace)

    def set_smart_warning(self, disk, bits):
        path = f"/machine/peripheral/{disk.name}"
        self._tell_qemu(
            "qom-set", {"path": path, "property": "smart_critical_warning", "value": bits}
        )

    def _tell_qemu(self, command, arguments=None):
        self._monitor.send({"execute": command, "arguments": arguments or {}})
        while "return" not in (reply := self._monitor.receive()):
            assert "error" not in reply, reply

    def before_first_boot(self, inside):
        """Where to put a file, link or folder so that the guest has it from the start."""
        assert not self._root_disk.exists(), "the guest has already booted"
        path = self._files / inside.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, inside, text):
        """Write a file, while the guest runs or before its first boot."""
        if self._qemu:
            self.run("install", "-D", "-m", "644", "/dev/stdin", inside, stdin=text)
        else:
            self.before_first_boot(inside).write_text(text)

    def configure(self, toml):
        self.write("/etc/nodeagent/nodeagent.toml", toml)

    def run(self, *argv, status=0, timeout=TIMEOUT, stdin="", env=None):
        """Run a program as root, and check its exit status unless `status` is None."""
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        self._runner.send({"argv": list(map(str, argv)), "stdin": stdin, "env": variables})
        result = subprocess.CompletedProcess(argv, *self._reply(timeout))
        assert status in (None, result.returncode), (
            f"{argv} exited with {result.returncode}, not {status}\n"
            f"{result.stdout}\n{result.stderr}\n{self.journal()}"
        )
        return result

    def _reply(self, timeout):
        try:
            return self._runner.receive(timeout)
        except OSError as error:
            error.add_note(self._console.read_text(errors="replace"))
            raise

    def shell(self, script, **options):
        return self.run("bash", "-euc", script, **options).stdout

    def nodeagent(self, *arguments, **options):
        result = self.run("nodeagent", *arguments, **options)
        assert_no_crash(result.stderr)
        return result

    def json(self, *arguments, **options):
        return json.loads(self.nodeagent(*arguments, "--json", **options).stdout)

    def wait_until(self, script, timeout=300):
        """Poll until a shell command succeeds."""
        deadline = time.monotonic() + timeout
        while self.run("sh", "-c", script, status=None).returncode:
            assert time.monotonic() < deadline, f"`{script}` never succeeded\n{self.journal()}"
            time.sleep(SECONDS_BETWEEN_POLLS)

    def unit(self, name):
        """A unit's properties, such as ActiveState, Result and ExecMainStatus."""
        lines = self.run("systemctl", "show", name).stdout.splitlines()
        return dict(line.split("=", 1) for line in lines)

    def journal(self, units="nodeagent*"):
        command = ["journalctl", "--boot", "--output=short-monotonic", f"--unit={units}"]
        return self.run(*command, status=None).stdout
