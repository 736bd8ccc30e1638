"""Running programs and laying out files."""

import contextlib
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from builder import CACHE, CHECKOUT, PACKAGING, BuildError


def run(*argv: str | Path, **options: Any) -> str:
    """A program's output. What else it says is shown only if it fails."""
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    if result.returncode:
        raise BuildError(f"`{shlex.join(map(str, argv))}` failed:\n{result.stderr.strip()}")
    return str(result.stdout)


def require(program: str, debian_package: str) -> None:
    if not shutil.which(program):
        subprocess.run([CHECKOUT / "scripts/setup", "debian", debian_package], check=False)
    if not shutil.which(program):
        raise BuildError(f"Cannot find {program}. Install it, or choose other kinds with --only.")


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """A temporary folder beside the cache, since /tmp may be too small for a tree."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="build-", dir=CACHE) as folder:
        yield Path(folder)


def copy_tree(source: Path, target: Path) -> None:
    """Copy a folder as it is.

    Not by hard links: a new link changes a file's ctime, which fails another build's tar.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    run("cp", "--archive", "--reflink=auto", "--no-target-directory", source, target)


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def copy(source: Path, target: Path) -> None:
    """A file or a folder, with modes that owe nothing to the checkout's umask."""
    if source.is_file():
        write(target, source.read_bytes(), 0o755 if source.stat().st_mode & 0o100 else 0o644)
    elif source.name != "__pycache__":
        for child in source.iterdir():
            copy(child, target / child.name)


def archive(folder: Path, target: Path, *options: str) -> None:
    owners = "--owner=0", "--group=0", "--numeric-owner"
    run("tar", "--create", "--sort=name", *owners, *options, "--file", target, "-C", folder, ".")


def with_hooks(script: str) -> str:
    """A shell script that can call the functions of hooks.sh."""
    return f"set -e\n\n{(PACKAGING / 'hooks.sh').read_text()}\n{script}\n"
