"""The .rpm, by rpmbuild."""

from collections.abc import Iterator
from pathlib import Path

from builder import DESCRIPTION, OLDEST_GLIBC, SUMMARY, VERSION
from builder.architecture import Architecture
from builder.shell import copy_tree, require, run, with_hooks, workspace, write

# The tree is finished: rpmbuild must not strip it, or offer its libraries to other packages.
PREAMBLE = f"""\
%global __os_install_post %{{nil}}
%global _build_id_links none
%global _binary_payload w4.gzdio
%global _binary_filedigest_algorithm 8
Name: nodeagent
Version: {VERSION}
Release: 1
Summary: {SUMMARY}
License: See /usr/share/doc/nodeagent/components.tsv
AutoReqProv: no
Requires: glibc >= {OLDEST_GLIBC}, libudev.so.1()(64bit), util-linux, e2fsprogs
Recommends: ca-certificates, cryptsetup, mdadm, nvme-cli, xfsprogs

%description
{DESCRIPTION}
"""
# $1 is how many versions there will be. Only posttrans runs after the old one's files are gone.
SCRIPTS = {
    "pre": '[ "$1" = 1 ] || before_install /usr',
    "posttrans": "after_install /usr",
    "preun": '[ "$1" != 0 ] || before_removal /usr',
    "postun": '[ "$1" != 0 ] || after_removal',
}


def build(tree: Path, architecture: Architecture, output: Path) -> Path:
    require("rpmbuild", "rpm")
    package = output / f"nodeagent-{VERSION}-1.{architecture.machine}.rpm"
    scripts = [f"%{name}\n{with_hooks(it).replace('%', '%%')}" for name, it in SCRIPTS.items()]
    with workspace() as folder:
        copy_tree(tree, folder / "root")
        write(folder / "spec", "\n".join([PREAMBLE, *scripts, "%files", *_files(tree), ""]))
        macros = {"_topdir": folder, "_rpmdir": output, "_rpmfilename": package.name}
        run(
            *("rpmbuild", "-bb", "--nodeps", f"--target={architecture.machine}-linux"),
            *(f"--define={name} {value}" for name, value in macros.items()),
            *(f"--buildroot={folder}/root", folder / "spec"),
        )
    return package


def _files(tree: Path) -> Iterator[str]:
    """Every file, and the folders that are nodeagent's alone."""
    yield "%defattr(-,root,root,-)"
    for path in sorted(tree.rglob("*")):
        name = f"/{path.relative_to(tree)}"
        if not path.is_dir():
            yield f'"{name}"'
        elif "/nodeagent" in name:
            yield f'%dir "{name}"'
