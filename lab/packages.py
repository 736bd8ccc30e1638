"""The working tree's packages, each built once until its sources change.

Each takes a few seconds, after half a minute for the runtime and the image's base.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile

from lab import release
from lab.cache import SOURCES, cached, contents
from lab.sandbox import CHECKOUT


@functools.cache
def package(kind, arch="x86_64"):
    """The file of a kind: deb, rpm, tarball or image."""

    def build(folder):
        options = f"--only={kind}", f"--arch={arch}", f"--output={folder}"
        subprocess.run([CHECKOUT / "scripts/build-packages", *options], check=True)

    return next(cached(f"packages/{kind}-{arch}", contents(*SOURCES), build).iterdir())


def unpacked(kind, arch="x86_64"):
    """The files of the deb or the tarball. They are shared, so change none."""
    file = package(kind, arch)
    command = ["dpkg-deb", "--extract", file] if kind == "deb" else ["tar", "-xf", file, "-C"]
    return cached(
        f"packages/unpacked-{kind}-{arch}",
        [bytes(file)],
        lambda folder: subprocess.run([*command, folder], check=True),
    )


def image_name():
    """What a container runtime calls the image once it has imported it."""
    with tarfile.open(package("image")) as archive:
        (manifest,) = json.load(archive.extractfile("index.json"))["manifests"]
    return manifest["annotations"]["org.opencontainers.image.ref.name"]


def from_conda_forge(name, *specs):
    """The folder, .cache/<name>, in which these conda packages are installed."""
    script = CHECKOUT / "packaging/conda_install.py"
    folder = CHECKOUT / ".cache" / name
    folder.parent.mkdir(exist_ok=True)
    subprocess.run(["flock", f"{folder}.lock", sys.executable, script, folder, *specs], check=True)
    return folder


@functools.cache
def released_deb():
    """The last release's package, made by that release's builder."""

    def build(folder):
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(release.checkout(release.LAST), copy, dirs_exist_ok=True)
            # Not by its script, which would install that release into our environment.
            builder = sys.executable, "-P", "-m", "builder", "--only=deb", f"--output={folder}"
            path = {"PYTHONPATH": f"{copy}:{copy}/packaging"}
            subprocess.run(builder, env=os.environ | path, check=True)

    return next(cached("packages/released-deb", [release.LAST.encode()], build).iterdir())
