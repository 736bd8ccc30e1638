"""What a guest boots from. The slow parts are built on first use and kept in .cache/guest."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from lab import packages
from lab.cache import cached

FILES = Path(__file__).with_name("guest_files")

SUITE = "bookworm"
# What the released package counts on, and what it takes to boot.
PACKAGES = "python3,systemd-sysv,udev,e2fsprogs,xfsprogs,mdadm,cryptsetup-bin,dmsetup,nvme-cli"
BOOT_PACKAGES = "dbus,kmod,linux-image-cloud-amd64,tiny-initramfs"
ROOT_UUID = "00000000-0000-4000-8000-000000000001"
ENVIRONMENT = "/usr/lib/nodeagent"
QEMU = ("qemu-system-x86_64", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot")
# Never KVM: under some hypervisors it opens, and then hangs.
EMULATION = ("-accel", "tcg", "-cpu", "qemu64,+rdrand")


@functools.cache
def debian():
    """The files of a Debian that has nothing of nodeagent."""

    def build(folder):
        subprocess.run(
            [
                *("mmdebstrap", "--quiet", "--mode=unshare", "--variant=apt"),
                f"--include={PACKAGES},{BOOT_PACKAGES}",
                f"--customize-hook={FILES / 'customize'}",
                *(SUITE, folder, _mirror()),
            ],
            check=True,
        )

    recipe = [path.read_bytes() for path in sorted(FILES.iterdir()) if path.is_file()]
    return cached("guest/debian", [f"{SUITE} {PACKAGES} {BOOT_PACKAGES}".encode(), *recipe], build)


def _mirror():
    """Where this machine's apt gets Debian from."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
    return subprocess.check_output([*query, f"Release: {SUITE}"], text=True).split()[0]


def installed():
    """The files of the working tree's .deb."""
    return packages.unpacked("deb")


def enable_units(root):
    """Put in this folder the links that enable the units of `installed`."""
    shutil.copytree(installed() / "usr/lib/systemd", root / "usr/lib/systemd", dirs_exist_ok=True)
    units = ["nodeagent-ssds.service", "nodeagent.service"]
    subprocess.run(["systemctl", "--quiet", f"--root={root}", "enable", *units], check=True)


def install(deb, root):
    """Put in this folder what dpkg changes in `debian`. It is far slower in a guest."""
    script = """
        mount -t overlay -o "lowerdir=$1,upperdir=$2,workdir=$3" overlay /mnt
        dpkg --root=/mnt --log=/dev/null --install "$4" >/dev/null
    """
    with tempfile.TemporaryDirectory(dir=root.parent) as work:
        command = "unshare", "--mount", "sh", "-ec", script, "sh", debian(), root, work, deb
        subprocess.run(command, check=True)


def make_root_disk(image, layers):
    """Write a filesystem that holds these folders' files. An earlier folder hides a later one."""
    script = 'mount -t overlay -o "lowerdir=$1" overlay /mnt && mkfs.ext4 -qU $3 -d /mnt "$2" 2G'
    image.touch()
    lower = ":".join(map(str, layers))
    subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", lower, image, ROOT_UUID], check=True
    )
