"""The tarball: the tree's /usr, runnable from anywhere, and an installer for /usr/local."""

from pathlib import Path

from builder import OLDEST_GLIBC, PACKAGING, VERSION
from builder.architecture import Architecture
from builder.shell import archive, copy_tree, with_hooks, workspace, write


def build(tree: Path, architecture: Architecture, output: Path) -> Path:
    package = output / f"nodeagent-{VERSION}-{architecture.machine}.tar.gz"
    with workspace() as folder:
        root = folder / "root"
        copy_tree(tree / "usr", root)
        (root / "bin/nodeagent").rename(root / "lib/nodeagent/launcher")
        wrapper = (PACKAGING / "portable.sh").read_text()
        for name, value in {"@MACHINE@": architecture.machine, "@GLIBC@": OLDEST_GLIBC}.items():
            wrapper = wrapper.replace(name, value)
        write(root / "bin/nodeagent", wrapper, 0o755)
        installer = with_hooks((PACKAGING / "installer.sh").read_text())
        write(root / "install", f"#!/bin/sh\n{installer}", 0o755)
        archive(root, package, "--use-compress-program=gzip -4")
    return package
