"""What a guest boots from. The slow parts are built on first use and kept in .cache/guest."""

import functools
import shutil
import subprocess
from pathlib import Path

from tests.support.cache import cached
from tests.support.sandbox import CHECKOUT

FILES = Path(__file__).with_name("guest_files")

SUITE = "bookworm"
# What the package may count on, and what it takes to boot.
PACKAGES = "python3,systemd-sysv,udev,e2fsprogs,xfsprogs,mdadm"
BOOT_PACKAGES = "dbus,kmod,linux-image-cloud-amd64,tiny-initramfs"
ENVIRONMENT = "/usr/lib/nodeagent"
QEMU = ("qemu-system-x86_64", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot")
KVM = ("-accel", "kvm", "-cpu", "host")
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


@functools.cache
def libraries():
    """The package's virtual environment, less nodeagent itself."""
    script = CHECKOUT / "packaging/make-environment"

    def build(folder):
        subprocess.run([script, "/usr/bin/python3", folder, ENVIRONMENT], check=True)
        shutil.rmtree(_site_packages(folder) / "nodeagent")

    inputs = [script.read_bytes(), (CHECKOUT / "pyproject.toml").read_bytes()]
    return cached("guest/libraries", inputs, build)


def _site_packages(root):
    return next(root.glob(f".{ENVIRONMENT}/lib/python*/site-packages"))


def add_working_tree(root):
    """Lay out nodeagent as the package would, over `libraries`, and enable its units."""
    source = root / _site_packages(libraries()).relative_to(libraries()) / "nodeagent"
    shutil.copytree(CHECKOUT / "nodeagent", source, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run(["/usr/bin/python3", "-m", "compileall", "-q", source], check=True)
    subprocess.run([CHECKOUT / "packaging/install-files", root, "/usr"], check=True)
    units = ["nodeagent-ssds.service", "nodeagent.service"]
    subprocess.run(["systemctl", "--quiet", f"--root={root}", "enable", *units], check=True)


def make_root_disk(image, layers):
    """Write a filesystem that holds these folders' files. An earlier folder hides a later one."""
    script = 'mount -t overlay -o "lowerdir=$1" overlay /mnt && mkfs.ext4 -q -d /mnt "$2" 2G'
    image.touch()
    lower = ":".join(map(str, layers))
    subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", lower, image], check=True)


@functools.cache
def accelerator():
    """KVM if it can run a kernel here: under some hypervisors it opens, and then hangs."""

    def probe(folder):
        boot = [*QEMU, *KVM, "-kernel", debian() / "vmlinuz", "-append", "panic=-1"]
        if subprocess.run(["timeout", "5", *boot], capture_output=True).returncode == 0:
            (folder / "works").touch()

    this_boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return KVM if (cached("guest/kvm", [this_boot], probe) / "works").exists() else EMULATION
