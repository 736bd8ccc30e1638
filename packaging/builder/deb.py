"""The .deb, by dpkg-deb."""

import textwrap
from pathlib import Path

from builder import DESCRIPTION, OLDEST_GLIBC, SUMMARY, VERSION
from builder.architecture import Architecture
from builder.shell import copy_tree, require, run, with_hooks, workspace, write

# Pre-Depends, so that dpkg refuses before it has replaced an installation that works.
# Debian's xfsprogs depends on Python, and with mdadm apt would bring a mail server.
CONTROL = f"""\
Package: nodeagent
Version: {VERSION}
Architecture: {{architecture}}
Maintainer: nodeagent <root@localhost>
Installed-Size: {{size}}
Pre-Depends: libc6 (>= {OLDEST_GLIBC})
Depends: libudev1, util-linux, mount, e2fsprogs
Recommends: ca-certificates, cryptsetup-bin, nvme-cli, systemd, udev, xfsprogs
Suggests: mdadm
Section: admin
Priority: optional
Description: {SUMMARY}
{textwrap.indent(DESCRIPTION, " ")}
"""
SCRIPTS = {
    "preinst": '[ "$1" != upgrade ] || before_install /usr',
    "postinst": "after_install /usr",
    "prerm": '[ "$1" != remove ] || before_removal /usr',
    "postrm": """case $1 in
    remove) after_removal ;;
    purge) rm -f "$settings" ;;
esac""",
}


def build(tree: Path, architecture: Architecture, output: Path) -> Path:
    require("dpkg-deb", "dpkg")
    package = output / f"nodeagent_{VERSION}_{architecture.debian}.deb"
    with workspace() as folder:
        root = folder / "root"
        copy_tree(tree, root)
        (root / "usr/share/zsh/site-functions").rename(root / "usr/share/zsh/vendor-completions")
        size = run("du", "-sk", root).split()[0]
        checksums = run("find", "usr", "-type", "f", "-exec", "md5sum", "{}", "+", cwd=root)
        write(root / "DEBIAN/control", CONTROL.format(architecture=architecture.debian, size=size))
        write(root / "DEBIAN/md5sums", checksums)
        for name, script in SCRIPTS.items():
            write(root / "DEBIAN" / name, f"#!/bin/sh\n{with_hooks(script)}", 0o755)
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z4", "--build", root, package)
    return package
