"""Real rpm, on Debian. So it knows of no other package, and systemctl only takes notes."""

import pytest

from builder import architecture, rpm, shell
from lab import packages
from lab.installation import add_program, check_that_it_works, overlay

SETTINGS = "/etc/nodeagent/nodeagent.toml"


@pytest.fixture
def earlier(monkeypatch):
    """The package as an earlier release of it, with one file more and a unit that differs."""
    monkeypatch.setattr(rpm, "PREAMBLE", rpm.PREAMBLE.replace("Release: 1", "Release: 0"))
    with shell.workspace() as folder:
        tree = folder / "tree"
        shell.copy_tree(packages.unpacked("deb"), tree)
        shell.write(tree / "usr/lib/nodeagent/obsolete", "")
        shell.write(tree / "usr/lib/systemd/system/nodeagent.service", "[Install]\n")
        yield rpm.build(tree, architecture.native(), folder)


def test_it_is_installed_upgraded_and_removed(sandbox, earlier):
    def rpm(*arguments, **options):
        """What systemctl was told meanwhile."""
        sandbox.write("/run/told", "")
        sandbox.run("rpm", "--nodeps", *arguments, **options)
        return sandbox.path("/run/told").read_text().splitlines()

    package = packages.package("rpm")
    overlay(sandbox, "/usr", "/usr")
    add_program(sandbox, "/usr/bin/systemctl", 'echo "$*" >>/run/told')
    sandbox.shell("mkdir -p /run/systemd/system; rm -f /usr/sbin/policy-rc.d")

    refusal = sandbox.run("rpm", "--install", package, status=1).stderr
    assert "glibc >= 2.28 is needed" in refusal
    assert ".so" not in sandbox.run("rpm", "--query", "--provides", package).stdout
    assert rpm("--install", earlier) == []
    assert "[node]" in sandbox.path(SETTINGS).read_text()

    sandbox.configure("node.task = 7")
    assert rpm("--upgrade", package) == ["daemon-reload", "try-restart nodeagent.service"]
    assert not sandbox.path("/usr/lib/nodeagent/obsolete").exists()
    assert rpm("--reinstall", package) == ["try-restart nodeagent.service"]
    check_that_it_works(sandbox, "/usr/bin/nodeagent")
    assert "task:7" in sandbox.run("/usr/bin/nodeagent", "devices").stdout
    sandbox.run("rpm", "--verify", "--nodeps", "nodeagent")

    told = rpm("--erase", "nodeagent")
    assert {"stop nodeagent.service", "--quiet --no-reload disable nodeagent-ssds.service"} < {
        *told
    }
    assert "stop nodeagent-ssds.service" not in told
    assert (
        sandbox.shell("find /usr/{bin,lib/{n*,systemd,udev},share/doc} -name '*nodeagent*'") == ""
    )
    assert sandbox.path(SETTINGS).read_text() == "node.task = 7"
    sandbox.run("mountpoint", "/mnt/disks/ssd0")
    sandbox.run("test", "-s", "/var/lib/nodeagent/registry.db")
