"""The tree that every package holds: an installation in /usr."""

import gzip
import os
import re
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path

from builder import CHECKOUT, HOME, PACKAGING, PROJECT, SOURCES, runtime
from builder.architecture import Architecture, native
from builder.cache import cached, contents
from builder.shell import copy, copy_tree, run, workspace, write

SYSTEMD = CHECKOUT / "systemd"
PLACES = {
    **dict.fromkeys([".path", ".service", ".socket", ".target", ".timer"], "lib/systemd/system"),
    ".rules": "lib/udev/rules.d",
}
# systemd asks for a reload when a unit's file is newer, even if it says the same.
UNITS_DATE = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
RELATIVE_LINK = re.compile(r"\]\(([^):#\s]+)(?:#[^)]*)?\)")


def bundled(architecture: Architecture) -> Path:
    def build(root: Path) -> None:
        # Bytecode, the man page and completion are the same on every architecture.
        python = None if architecture == native() else bundled(native()) / HOME[1:] / "bin/python"
        stage(runtime.bundled(architecture), root, python)

    return cached(f"packages/tree-{architecture.machine}", contents(*SOURCES), build)


def stage(runtime_folder: Path, root: Path, python: Path | None = None) -> None:
    """Lay out the tree. `python` is another tree's, for when this one's cannot run here."""
    home, usr = root / HOME[1:], root / "usr"
    copy_tree(runtime_folder, home)
    python = python or home / "bin/python"
    _add_nodeagent(home, python)
    _add_command_and_units(usr)
    _add_manual_and_completion(usr / "share", python)
    _add_docs(usr / "share/doc/nodeagent")
    copy(home / runtime.COMPONENTS, usr / "share/doc/nodeagent" / runtime.COMPONENTS)
    copy(SYSTEMD / "nodeagent.toml", usr / "share/nodeagent/nodeagent.toml")
    (root / "etc/nodeagent/conf.d").mkdir(parents=True)


def _add_nodeagent(home: Path, python: Path) -> None:
    libraries = runtime.site_packages(home)
    with workspace() as folder:
        run(sys.executable, "-m", "hatchling", "build", "-twheel", "-d", folder, cwd=CHECKOUT)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(libraries)
    runtime.compile_bytecode(python, home, libraries / "nodeagent")


def _add_command_and_units(usr: Path) -> None:
    module, function = PROJECT["scripts"]["nodeagent"].split(":")
    # -I, because `nodeagent exec` runs among a job's PYTHONPATH and PYTHONHOME.
    launcher = f"#!{HOME}/bin/python -I\nfrom {module} import {function}\n\n{function}()\n"
    write(usr / "bin/nodeagent", launcher, 0o755)
    for file in SYSTEMD.iterdir():
        if place := PLACES.get(file.suffix):
            copy(file, usr / place / file.name)
            os.utime(usr / place / file.name, (UNITS_DATE, UNITS_DATE))


def _add_manual_and_completion(share: Path, python: Path) -> None:
    def completion(shell: str) -> str:
        variables = {"_NODEAGENT_COMPLETE": f"source_{shell}"}
        # zsh looks for #compdef on the first line.
        return run(python, "-IB", "-m", "nodeagent", env=variables).strip() + "\n"

    render = "from reference import manual; print(manual.render(), end='')"
    manual = run(python, "-EsBc", render, cwd=PACKAGING)
    write(share / "man/man1/nodeagent.1.gz", gzip.compress(manual.encode(), mtime=0))
    write(share / "bash-completion/completions/nodeagent", completion("bash"))
    write(share / "fish/vendor_completions.d/nodeagent.fish", completion("fish"))
    # zsh loads this file to complete a word, so it must do that as well as define how.
    zsh = completion("zsh") + '_nodeagent_completion "$@"\n'
    write(share / "zsh/site-functions/_nodeagent", zsh)


def _add_docs(folder: Path) -> None:
    """The pages, and whatever they link to at its place in the checkout, so that links work."""
    pages = [CHECKOUT / "CHANGELOG.md", CHECKOUT / "README.md", *(CHECKOUT / "docs").rglob("*.md")]
    linked = {
        (page.parent / link).resolve()
        for page in pages
        for link in RELATIVE_LINK.findall(page.read_text())
    }
    for path in filter(Path.exists, {*pages, *linked}):
        copy(path, folder / path.relative_to(CHECKOUT))
    copy(PACKAGING / "examples", folder / "examples")
    for file in SYSTEMD.iterdir():
        if file.suffix in (".json", ".yml"):  # The dashboard and the alert rules.
            copy(file, folder / "examples" / file.name)
