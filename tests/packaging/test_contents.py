"""What the packages carry."""

import subprocess

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from builder import PROJECT, architecture, pins
from builder.tree import RELATIVE_LINK, UNITS_DATE
from lab import packages
from lab.sandbox import CHECKOUT


@pytest.mark.parametrize("target", architecture.ARCHITECTURES, ids=lambda it: it.machine)
def test_the_pins_meet_the_requirements(target):
    """If not, run scripts/build-packages --refresh."""
    pinned = dict(parse_wheel_filename(pin.file)[:2] for pin in pins.read(target, "wheel"))
    for wanted in map(Requirement, pins.REQUIREMENTS):
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier


@pytest.mark.packages
@pytest.mark.parametrize(
    ("format", "install"), [("conda", pins.install_conda_packages), ("wheel", pins.install_wheels)]
)
def test_a_file_with_another_hash_is_refused(format, install, tmp_path):
    pin = pins.read(architecture.native(), format)[0]
    install([pin], architecture.native(), tmp_path / "right")
    with pytest.raises(pins.BuildError, match=r"(?i)hash"):
        install([pin._replace(sha256="0" * 64)], architecture.native(), tmp_path / "wrong")


def test_every_link_in_the_installed_docs_leads_somewhere():
    docs = packages.unpacked("deb") / "usr/share/doc/nodeagent"
    links = [
        page.parent / link
        for page in docs.rglob("*.md")
        for link in RELATIVE_LINK.findall(page.read_text())
    ]
    assert docs / "docs/../packaging/examples/train.service" in links
    assert [link for link in links if not link.exists()] == []


def test_it_lists_what_it_carries_and_has_the_licenses():
    usr = packages.unpacked("deb") / "usr"
    rows = (usr / "share/doc/nodeagent/components.tsv").read_text().splitlines()
    versions = {canonicalize_name(name): version for name, version, *_ in map(str.split, rows)}
    ask = "import platform, ssl; print(platform.python_version(), ssl.OPENSSL_VERSION.split()[1])"
    real = subprocess.check_output([usr / "lib/nodeagent/bin/python", "-IBc", ask], text=True)

    assert [versions["python"], versions["openssl"]] == real.split()
    assert {canonicalize_name(Requirement(it).name) for it in PROJECT["dependencies"]} < {*versions}
    assert {"openssl", "python"} < {it.name for it in usr.glob("lib/nodeagent/licenses/*")}


def test_only_root_may_write_and_no_unit_looks_newer_to_systemd():
    root = packages.unpacked("deb")
    assert [it for it in root.rglob("*") if it.stat().st_mode & 0o022] == []

    units = list(root.glob("usr/lib/systemd/system/*"))
    assert {it.name for it in units} >= {it.name for it in CHECKOUT.glob("systemd/*.service")}
    assert {it.stat().st_mtime for it in units} == {UNITS_DATE}


def test_no_file_names_the_folder_that_it_was_built_in():
    """OpenSSL, for one, would load settings and code from there."""
    grep = ["grep", "-rlF", CHECKOUT / ".cache", packages.unpacked("deb")]
    assert subprocess.run(grep, capture_output=True, text=True).stdout == ""


def test_apt_would_bring_no_mail_server_and_no_python_of_necessity(tmp_path):
    def brings(*options):
        (tmp_path / "status").touch()
        apt = ["apt-get", "install", "--simulate", f"-oDir::State::status={tmp_path}/status"]
        plan = subprocess.check_output([*apt, *options, packages.package("deb")], text=True)
        return [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]

    recommended = brings("--install-recommends")
    assert "xfsprogs" in recommended
    assert [name for name in recommended if name.startswith(("exim", "postfix"))] == []
    assert [name for name in brings("--no-install-recommends") if "python" in name] == []


@pytest.mark.parametrize("bundle", ["ssl/certs/ca-certificates.crt", "pki/tls/certs/ca-bundle.crt"])
def test_it_trusts_the_systems_certificate_authorities(sandbox, bundle):
    sandbox.shell(f"""
        rm -r /etc/ssl/certs
        mkdir -p $(dirname /etc/{bundle})
        for name in system chosen; do
            openssl req -x509 -newkey ed25519 -nodes -subj /CN=$name -keyout /run/k -out /run/$name
        done
        cp /run/system /etc/{bundle}
    """)
    ask = "import ssl; print(*(c['subject'] for c in ssl.create_default_context().get_ca_certs()))"
    python = packages.unpacked("tarball") / "lib/nodeagent/bin/python", "-IBc", ask

    assert sandbox.run(*python).stdout == "((('commonName', 'system'),),)\n"
    chosen = sandbox.run(*python, env={"SSL_CERT_FILE": "/run/chosen"}).stdout
    assert chosen == "((('commonName', 'chosen'),),)\n"
