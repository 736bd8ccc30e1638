"""The packages on other systems than the one that built them."""

import subprocess

import pytest

from lab import packages
from lab.cache import cached
from lab.installation import check_that_it_works, overlay
from tests.support.container import Container

pytestmark = pytest.mark.timeout(900)

ROOT = "/run/root"
DISK_TOOLS = "e2fsprogs,libudev1,mount"
# Loads every compiled module that the tree has, and says on what.
LOAD_ALL = """
import ctypes, os, pathlib, platform, sys
for library in pathlib.Path(sys.prefix).rglob("*.so"):
    ctypes.CDLL(library, os.RTLD_NOW)
print(platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
"""


def debian(suite):
    """The least Debian that has the disk tools."""
    mmdebstrap = ["mmdebstrap", "--quiet", "--mode=unshare", "--variant=essential"]
    return cached(
        f"debian-{suite}",
        [DISK_TOOLS.encode()],
        lambda folder: subprocess.run(
            [*mmdebstrap, f"--include={DISK_TOOLS}", suite, folder], check=True
        ),
    )


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
@pytest.mark.parametrize(
    ("kind", "install", "remove"),
    [
        ("deb", "dpkg --install package", "dpkg --purge nodeagent"),
        ("tarball", "tar -xf package; ./install", "./install --remove"),
    ],
    ids=["deb", "tarball"],
)
def test_it_comes_up_on_a_debian_with_no_python(sandbox, suite, kind, install, remove):
    overlay(sandbox, debian(suite), ROOT)
    sandbox.shell(f"""
        for path in /dev /mnt /proc /sys; do mount --rbind $path {ROOT}$path; done
        cp {packages.package(kind)} {ROOT}/tmp/package
    """)
    assert sandbox.shell(f"find {ROOT}/usr -iname 'python*' -type f -executable") == ""

    sandbox.run("chroot", ROOT, "sh", "-ec", f"cd /tmp; {install}")
    check_that_it_works(sandbox, "chroot", ROOT, "nodeagent")

    sandbox.run("chroot", ROOT, "sh", "-ec", f"cd /tmp; {remove}")
    assert sandbox.shell(f"find {ROOT}/usr -name '*nodeagent*'") == ""
    assert sandbox.path(f"{ROOT}/etc/nodeagent/nodeagent.toml").exists() == (kind == "tarball")
    sandbox.run("test", "-s", f"{ROOT}/var/lib/nodeagent/registry.db")
    sandbox.run("mountpoint", f"{ROOT}/mnt/disks/ssd0")


def test_it_comes_up_under_the_oldest_glibc(sandbox):
    # This machine's libudev needs this machine's glibc.
    old = packages.from_conda_forge("glibc-2.28", "sysroot_linux-64=2.28", "libudev1")
    (glibc,) = old.glob("x86_64-conda-linux-gnu/sysroot/lib64")
    home = packages.unpacked("tarball") / "lib/nodeagent"
    loader = glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"
    python = *loader, f"{glibc}:{old}/lib", home / "bin/python", "-IB"

    assert sandbox.run(*python, "-c", LOAD_ALL).stdout == "x86_64 glibc 2.28\n"
    check_that_it_works(sandbox, *python, home / "launcher")


def test_the_arm64_image_comes_up_under_emulation(sandbox):
    """The programs that nodeagent starts are this machine's, as no handler for arm64 is set."""
    root = Container(sandbox, "arm64").root
    libraries = f"{root}/lib/aarch64-linux-gnu:{root}/usr/lib/aarch64-linux-gnu"
    loader = "qemu-aarch64", f"{root}/lib/ld-linux-aarch64.so.1", "--library-path", libraries
    python = *loader, f"{root}/usr/lib/nodeagent/bin/python", "-IB"

    assert sandbox.run(*python, "-c", LOAD_ALL).stdout.startswith("aarch64 glibc")
    assert "libudev" in sandbox.run("qemu-aarch64", f"{root}/sbin/ldconfig", "-pr", root).stdout
    sandbox.run(*loader, f"{root}/sbin/mkfs.xfs", "-V")
    check_that_it_works(sandbox, *python, f"{root}/usr/bin/nodeagent")
