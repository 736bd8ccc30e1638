"""The OCI image, by mmdebstrap and umoci: Debian's disk tools in one layer, the tree in another."""

import re
import sys
from pathlib import Path

from builder import SUMMARY, VERSION
from builder.architecture import Architecture, native
from builder.cache import cached, contents
from builder.shell import archive, require, run, workspace, write

NAME = f"localhost/nodeagent:{VERSION}"
# A later Debian's mkfs.xfs turns on features that the oldest kernels in use cannot mount.
SUITE = "bookworm"
PACKAGES = (
    "base-files,base-passwd,bash,ca-certificates,coreutils,cryptsetup-bin,dash,e2fsprogs,"
    "findutils,grep,libc-bin,libudev1,mdadm,mount,nvme-cli,sed,udev,util-linux,xfsprogs"
)
# What those depend on only for their install scripts, and for xfs_scrub.
UNUSED_PACKAGES = re.compile(
    r"(lib)?(python|perl|.*-perl_|icu|stdc|db5|gdbm|sqlite|readline)"
    r"|adduser|debconf|dpkg|media-types|passwd|usrmerge"
)
UNUSED_FOLDERS = ("lib/udev/hwdb.d", "usr/share/info", "usr/share/locale", "usr/share/man")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def build(tree: Path, architecture: Architecture, output: Path) -> Path:
    require("umoci", "umoci")
    package = output / f"nodeagent-{VERSION}-{architecture.machine}.oci.tar"
    with workspace() as folder:
        layout = folder / "layout"
        run("cp", "--recursive", _base(architecture) / "layout", layout)
        image = f"--image={layout}:{NAME}"
        archive(tree, folder / "layer.tar")
        run("umoci", "raw", "add-layer", image, folder / "layer.tar")
        labels = {"title": "nodeagent", "version": VERSION, "description": SUMMARY}
        run(
            *("umoci", "config", image, f"--architecture={architecture.debian}"),
            *("--config.entrypoint=nodeagent", "--config.cmd=--help", f"--config.env=PATH={PATH}"),
            *(f"--config.label=org.opencontainers.image.{k}={v}" for k, v in labels.items()),
        )
        run("umoci", "gc", f"--layout={layout}")
        run("chmod", "-R", "u=rwX,go=rX", layout)
        run("tar", "--create", "--file", package, "-C", layout, "oci-layout", "index.json", "blobs")
    return package


def _base(architecture: Architecture) -> Path:
    """Packages are only unpacked. None of their scripts runs, so any architecture can be built."""

    def build(folder: Path) -> None:
        require("mmdebstrap", "mmdebstrap")
        print(f"Building the image's base for {architecture.machine}", file=sys.stderr)
        with workspace() as work:
            root = work / "root"
            run(
                *("mmdebstrap", "--mode=chrootless", "--variant=extract", f"--include={PACKAGES}"),
                f"--architectures={architecture.debian}",
                '--extract-hook=mv "$1"/var/cache/apt/archives/*.deb "$1"/..',
                *(SUITE, work / "whole"),
            )
            for deb in work.glob("*.deb"):
                if not UNUSED_PACKAGES.match(deb.name):
                    _unpack(deb, root)
            _configure(root, architecture)
            archive(root, work / "layer.tar", *(f"--exclude=./{it}" for it in UNUSED_FOLDERS))
            image = f"--image={folder}/layout:{NAME}"
            run("umoci", "init", f"--layout={folder}/layout")
            run("umoci", "new", image)
            run("umoci", "raw", "add-layer", image, work / "layer.tar")

    inputs = [NAME.encode(), *contents(Path(__file__))]
    return cached(f"packages/base-{architecture.machine}", inputs, build)


def _unpack(deb: Path, root: Path) -> None:
    run("dpkg-deb", "--extract", deb, root)
    # Where image scanners look when there is no dpkg.
    listing = root / "var/lib/dpkg/status.d" / deb.name.partition("_")[0]
    write(listing, run("dpkg-deb", "--field", deb))


def _configure(root: Path, architecture: Architecture) -> None:
    """The little that the packages' scripts would have done and that is needed."""
    for name in ("passwd", "group"):
        write(root / "etc" / name, (root / f"usr/share/base-passwd/{name}.master").read_text())
    authorities = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    write(root / "etc/ssl/certs/ca-certificates.crt", "".join(map(Path.read_text, authorities)))
    # pyudev finds libudev through ldconfig's cache.
    emulator = [] if architecture == native() else [f"qemu-{architecture.machine}"]
    for program in emulator:
        require(program, "qemu-user")
    run(*emulator, root / "sbin/ldconfig", "-r", root)
