"""pins.txt: the file and hash of all that the packages carry besides nodeagent."""

import asyncio
import json
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import rattler
import rattler.exceptions

import conda_install
from builder import HOME, OLDEST_GLIBC, PACKAGING, PROJECT, PYTHON, BuildError
from builder.architecture import ARCHITECTURES, Architecture, native
from builder.shell import run, workspace

FILE = PACKAGING / "pins.txt"
HEADER = "# Written by scripts/build-packages --refresh. Architecture, format, file, SHA-256.\n"
REQUIREMENTS = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["kubernetes"]]
CONSTRAINTS = f"--constraint={PACKAGING}/constraints.txt"
# Python depends on these, but only for modules that the runtime leaves out, or for compiling.
UNUSED = (
    *("_openmp_mutex", "ca-certificates", "ld_impl", "libgomp", "libpython", "libuuid"),
    *("ncurses", "python_abi", "readline", "tk", "tzdata", "zstd"),
)


class Pin(NamedTuple):
    machine: str
    format: str
    """`conda` or `wheel`."""
    file: str
    sha256: str


def read(architecture: Architecture, format: str) -> list[Pin]:
    pins = [Pin(*line.split()) for line in FILE.read_text().splitlines() if line[:1] not in "#"]
    return [pin for pin in pins if (pin.machine, pin.format) == (architecture.machine, format)]


def install_conda_packages(pins: list[Pin], architecture: Architecture, folder: Path) -> None:
    """The paths that are compiled in get HOME, which only root can fill, wherever this is."""
    records = [_record(pin) for pin in pins]
    subdir = rattler.Subdir(architecture.conda)
    options = {"alternative_target_prefix": HOME, "show_progress": False}
    try:
        asyncio.run(rattler.install(records, folder, platform=subdir, **options))
    except rattler.exceptions.InstallerError as error:
        raise BuildError(f"Cannot install the pinned conda packages: {error}") from error


def _record(pin: Pin) -> rattler.RepoDataRecord:
    subdir, file = pin.file.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    sha256 = bytes.fromhex(pin.sha256)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=sha256
    )
    channel = conda_install.channel().base_url
    return rattler.RepoDataRecord(package, file, channel + pin.file, channel)


def install_wheels(pins: list[Pin], architecture: Architecture, folder: Path) -> None:
    lines = ["{}=={}".format(*pin.file.split("-")) + f" --hash=sha256:{pin.sha256}" for pin in pins]
    pip = _pip_install(architecture, folder)
    only_these = "--no-deps", "--require-hashes", "--requirement=/dev/stdin"
    run(sys.executable, "-m", "pip", *pip, *only_these, input="\n".join(lines))


def _pip_install(architecture: Architecture, folder: Path) -> list[str]:
    newest = int(OLDEST_GLIBC.removeprefix("2."))
    tags = [*(f"manylinux_2_{minor}" for minor in range(newest, 4, -1)), "manylinux2014"]
    return [
        *("install", "--quiet", "--no-compile", "--only-binary=:all:", f"--target={folder}"),
        f"--python-version={PYTHON}",
        *(f"--platform={tag}_{architecture.machine}" for tag in tags),
    ]


def refresh() -> None:
    """Pin the newest of everything that pyproject.toml, PYTHON and OLDEST_GLIBC allow."""
    conda = {architecture: _solve_conda(architecture) for architecture in ARCHITECTURES}
    with workspace() as folder:
        # pip reads environment markers for the Python that runs it.
        install_conda_packages(conda[native()], native(), folder)
        pins = [
            pin
            for architecture in ARCHITECTURES
            for pin in conda[architecture] + _solve_wheels(architecture, folder)
        ]
    FILE.write_text(HEADER + "".join(f"{' '.join(pin)}\n" for pin in sorted(pins)))


def _solve_conda(architecture: Architecture) -> list[Pin]:
    oldest_machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__glibc": OLDEST_GLIBC, "__linux": "4.18", "__unix": "0"}.items()
    ]
    solving = rattler.solve(
        [conda_install.channel()],
        # protobuf's wheel counts on the C++ library, and a small image has none.
        [f"python {PYTHON}.* *_cp{PYTHON.replace('.', '')}", "libstdcxx"],
        platforms=[rattler.Subdir(architecture.conda), "noarch"],
        virtual_packages=oldest_machine,
    )
    return [
        Pin(architecture.machine, "conda", f"{it.subdir}/{it.file_name}", it.sha256.hex())
        for it in asyncio.run(solving)
        if not it.file_name.startswith(UNUSED)
    ]


def _solve_wheels(architecture: Architecture, python_home: Path) -> list[Pin]:
    pip = sys.executable, "-m", "pip", f"--python={python_home}/bin/python"
    install = _pip_install(architecture, python_home / "unused")
    report = json.loads(run(*pip, *install, "--dry-run", "--report=-", CONSTRAINTS, *REQUIREMENTS))
    return [
        Pin(
            architecture.machine,
            "wheel",
            unquote(download["url"].rpartition("/")[2]),
            download["archive_info"]["hashes"]["sha256"],
        )
        for download in (item["download_info"] for item in report["install"])
    ]
