"""The runtime: conda-forge's Python, trimmed, and nodeagent's libraries, all as pinned."""

import asyncio
import json
import re
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

import conda_install
from builder import CACHE, HOME, PACKAGING, PYTHON, BuildError, pins
from builder.architecture import Architecture, native
from builder.cache import cached, contents
from builder.shell import copy, run, workspace, write

STANDARD_LIBRARY = f"lib/python{PYTHON}"
UNUSED_MODULES = (
    *("__pycache__", "__phello__", "config-*", "site-packages", "test", "unittest", "venv"),
    *("_pyrepl", "curses", "dbm", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle*"),
    *("_curses*", "_tkinter.*", "_uuid.*", "readline.*", "_*test*.so", "_xx*", "xx*.so"),
)
GLIBC = re.compile(r"(ld-linux.*|libc|libdl|libm|libpthread|librt|libutil)\.so\.\d")
COMPONENTS = "components.tsv"
# The one program of a wheel that nodeagent starts. It looks for it beside its Python.
PY_SPY = "py-spy"


def bundled(architecture: Architecture) -> Path:
    def build(folder: Path) -> None:
        print(f"Building the runtime for {architecture.machine}", file=sys.stderr)
        wheels = pins.read(architecture, "wheel")
        pins.install_wheels(wheels, architecture, folder / STANDARD_LIBRARY / "site-packages")
        copy(site_packages(folder) / "bin" / PY_SPY, folder / "bin" / PY_SPY)
        shutil.rmtree(site_packages(folder) / "bin")
        with workspace() as whole:
            pins.install_conda_packages(pins.read(architecture, "conda"), architecture, whole)
            _copy_python(whole, folder)
            _copy_shared_libraries(whole, folder)
            _list_components(folder, list(_copy_licenses(whole, folder)))
        compiler = folder if architecture == native() else bundled(native())
        _compile_libraries(compiler / "bin/python", folder)

    recipe = [Path(__file__), Path(pins.__file__), pins.FILE, PACKAGING / "system_certificates.py"]
    return cached(f"packages/runtime-{architecture.machine}", contents(*recipe), build)


def borrowed(python: str, folder: Path) -> Path:
    """Make a runtime that is a virtual environment of this machine's Python, not pinned."""
    if run(python, "-c", "import sys; print(sys.version_info >= (3, 11))") != "True\n":
        raise BuildError(f"{python} is older than Python 3.11.")
    run(python, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", f"--python={folder}/bin/python"
    run(*pip, "install", "--no-compile", pins.CONSTRAINTS, *pins.REQUIREMENTS)
    # The scripts name the folder that they were made in, and nothing uses them.
    run("find", folder / "bin", "-type", "f", "!", "-name", PY_SPY, "-delete")
    _list_components(folder, [])
    _compile_libraries(folder / "bin/python", folder)
    return folder


def site_packages(runtime: Path) -> Path:
    return next(runtime.glob("lib/python3*/site-packages"))


def compile_bytecode(python: Path, runtime: Path, part: Path, *options: str) -> None:
    """The daemon's sandbox cannot write bytecode, so without this every start would compile."""
    compileall = python, "-IB", "-X", "no_debug_ranges", "-m", "compileall", "-qf", "-j0"
    run(
        *compileall, "--invalidation-mode=unchecked-hash", "-s", runtime, "-p", HOME, *options, part
    )


def _compile_libraries(python: Path, runtime: Path) -> None:
    """Without docstrings, which cost memory. nodeagent keeps its own: they are its --help."""
    compile_bytecode(python, runtime, runtime / "lib", "-o2")
    for file in list(runtime.rglob("*.opt-2.pyc")):
        file.rename(file.with_name(file.name.replace(".opt-2", "")))


def _copy_python(whole: Path, runtime: Path) -> None:
    copy(whole / f"bin/python{PYTHON}", runtime / "bin/python")
    modules = runtime / STANDARD_LIBRARY
    unused = shutil.ignore_patterns(*UNUSED_MODULES)
    shutil.copytree(
        whole / STANDARD_LIBRARY, modules, ignore=unused, copy_function=_copy, dirs_exist_ok=True
    )
    run("chmod", "-R", "u=rwX,go=rX", runtime)
    addition = (PACKAGING / "system_certificates.py").read_text()
    write(modules / "ssl.py", f"{(modules / 'ssl.py').read_text()}\n\n{addition}")


def _copy(source: str, target: str) -> None:
    copy(Path(source), Path(target))


def _copy_shared_libraries(whole: Path, runtime: Path) -> None:
    """Take those that something links to, and strip everything: debug data is half the size."""
    elfutils = CACHE / "elfutils"
    asyncio.run(conda_install.install(elfutils, ["elfutils"]))
    binaries = [runtime / "bin/python", *runtime.rglob("*.so")]
    for binary in binaries:
        dynamic_section = run(elfutils / "bin/eu-readelf", "--dynamic", binary)
        for name in re.findall(r"NEEDED .*\[(.+)\]", dynamic_section):
            source, target = whole / "lib" / name, runtime / "lib" / name
            if GLIBC.fullmatch(name) or target.exists():
                continue
            if not source.exists():
                raise BuildError(f"{binary.name} needs {name}, which no pinned package has.")
            copy(source, target)
            binaries.append(target)
    run(elfutils / "bin/eu-strip", *binaries)


def _copy_licenses(whole: Path, runtime: Path) -> Iterator[tuple[str, str, str]]:
    """Yields the name, version and license of each conda package that has a file left."""
    for record in sorted(whole.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if any((runtime / file).exists() for file in package["files"]):
            info = Path(package["extracted_package_dir"], "info")
            for texts in info.glob("licenses"):
                copy(texts, runtime / "licenses" / package["name"])
            license = json.loads((info / "index.json").read_text())["license"]
            yield package["name"], package["version"], license


def _list_components(runtime: Path, conda_packages: list[tuple[str, str, str]]) -> None:
    """A wheel's license is in its own dist-info folder."""
    wheels = sorted(
        (it.name, it.version, str(it.metadata.json.get("license_expression", "see its dist-info")))
        for it in distributions(path=[str(site_packages(runtime))])
    )
    rows = [("name", "version", "license"), *conda_packages, *wheels]
    write(runtime / COMPONENTS, "".join("\t".join(row) + "\n" for row in rows))
