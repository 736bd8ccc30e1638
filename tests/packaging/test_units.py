import configparser
import re

import pytest

from lab.sandbox import CHECKOUT

UNITS = "/usr/local/lib/systemd/system"
# Every other option of a service is suspect: dozens of them give it a private mount namespace.
SAFE_FOR_MOUNTING = {
    "Type",
    "RemainAfterExit",
    "ExecCondition",
    "ExecStartPre",
    "ExecStart",
    "TimeoutStartSec",
    "SyslogIdentifier",
    "StateDirectory",
    "RuntimeDirectory",
    "RuntimeDirectoryPreserve",
}


@pytest.fixture
def node(sandbox):
    sandbox.shell(f"""
        mount -t tmpfs tmpfs /usr/local
        mkdir -p /usr/local/bin {UNITS}
        ln -s $(command -v nodeagent) /usr/local/bin/
        cp {CHECKOUT}/systemd/nodeagent* {UNITS}
    """)
    return sandbox


def test_systemd_finds_no_fault_in_the_units_or_the_example(node):
    names = "nodeagent.service", "nodeagent-ssds.service", "nodeagent-late-ssd@sda.service"
    names += "nodeagent-check.service", "nodeagent-check.timer"
    examples = sorted(CHECKOUT.glob("packaging/examples/*.service"))
    result = node.run("/usr/bin/systemd-analyze", "verify", *names, *examples)
    assert result.stdout + result.stderr == ""


def test_the_daemons_exposure_is_at_most_3(node):
    report = node.run("systemd-analyze", "security", "--offline=true", f"{UNITS}/nodeagent.service")
    assert float(re.search(r"Overall exposure level .*: (\S+)", report.stdout)[1]) <= 3.0


@pytest.mark.parametrize("name", ["nodeagent-ssds.service", "nodeagent-late-ssd@.service"])
def test_units_that_mount_have_a_deadline_and_no_sandbox(name):
    unit = configparser.RawConfigParser(strict=False)
    unit.optionxform = str
    unit.read(CHECKOUT / "systemd" / name)
    assert {"TimeoutStartSec"} <= set(unit["Service"]) <= SAFE_FOR_MOUNTING
