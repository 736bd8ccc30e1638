"""What people do with a checkout: pip, scripts/install, and the scripts on an old Python."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from builder import pins
from lab import packages
from lab.cache import cached
from lab.installation import check_that_it_works
from lab.sandbox import CHECKOUT, NOBODY

INSTALL = CHECKOUT / "scripts/install"


@pytest.fixture(scope="module")
def offline():
    """Variables that make pip take the libraries from a folder."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [
        *project["build-system"]["requires"],
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["kubernetes"],
    ]

    def download(folder):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
        subprocess.run([*pip, pins.CONSTRAINTS, *wanted], check=True)

    wheels = cached("wheels", [name.encode() for name in [sys.version, *wanted]], download)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it(sandbox, offline, repository, source):
    requirement = f"git+file://{repository}"
    if source == "wheel":
        sandbox.run("pip", "wheel", "--no-deps", "--wheel-dir=/run/dist", repository, env=offline)
        requirement = sandbox.shell("ls /run/dist/*.whl").strip()
    sandbox.run("python", "-m", "venv", "--without-pip", "/run/venv")
    pip = ["pip", "--python=/run/venv/bin/python", "install", "--no-compile"]
    sandbox.run(*pip, requirement, env=offline)
    sandbox.shell(f"mount -t tmpfs tmpfs {CHECKOUT}/nodeagent")
    check_that_it_works(sandbox, "/run/venv/bin/nodeagent")


@pytest.fixture(scope="module")
def old_python():
    return packages.from_conda_forge("python-3.9", "python=3.9", "pip") / "bin/python3"


@pytest.mark.packages
def test_the_scripts_fetch_a_python_where_the_only_one_is_too_old(old_python, repository, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python3").symlink_to(old_python)
    for name in ("bash", "chown", "cmp", "cp", "dirname", "mkdir", "rm"):
        (programs / name).symlink_to(shutil.which(name))

    bare = ["env", "--unset=PYTHON", f"PATH={programs}"]
    run = [*bare, repository / "scripts/run", "device-name", "/gpu:0"]
    assert "GPU" in subprocess.check_output(run, text=True)
    assert (repository / ".venv/bin/python").resolve().is_relative_to(repository)


def test_the_script_installs_on_its_own_python_or_the_named_one(sandbox, offline, old_python):
    def interpreter():
        inside = "/usr/local/lib/nodeagent/current/bin/python"
        return Path(sandbox.run("readlink", "-f", inside).stdout.strip())

    packages.package("tarball")  # The sandbox has no network to fetch the runtime from.
    sandbox.shell("mount -t tmpfs -o mode=755 tmpfs /usr/local")
    env = offline | {"PATH": f"{old_python.parent}:/usr/sbin:/usr/bin"}
    sandbox.run(INSTALL, user=NOBODY, status=77)
    refusal = sandbox.run(INSTALL, env=env | {"PYTHON": "python3"}, status=1).stderr
    assert refusal == "python3 is older than Python 3.11.\n"

    sandbox.run(INSTALL, env=env)
    assert interpreter().is_relative_to("/usr/local")
    sandbox.run(INSTALL, env=env | {"PYTHON": sys.executable}, timeout=280)
    assert interpreter() == Path(sys.executable).resolve()
    check_that_it_works(sandbox, "/usr/local/bin/nodeagent")

    sandbox.run(INSTALL, "--remove")
    assert sandbox.shell("find /usr/local ! -type d") == ""
