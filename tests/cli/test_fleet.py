"""What an operator sees of other machines, and does to them, from a bastion."""

import json
import os
import pty
import re
import subprocess
import sys
import termios
import time
from datetime import datetime

import pytest
from msgspec.structs import replace

from lab.members import CPU, EIGHT_GPUS, Cluster
from nodeagent.cli.views.listing import moment
from nodeagent.hardware.facts import MACHINE
from nodeagent.model.condition import Condition

BEGAN = 1_700_000_000
XID = Condition("fault_xid_48", "Xid 48", "unhealthy", "0000:0b:00.0", BEGAN, "Reset the GPU.")
SEVEN_GPUS = replace(
    EIGHT_GPUS, devices=EIGHT_GPUS.devices[:-1], conditions=(XID,), withdrawn=(XID.subject,)
)
WARM = replace(CPU, conditions=(Condition("hot", "it is hot", "degraded", "ssd1", BEGAN),))


class Bastion(Cluster):
    def run(self, *arguments, status=0, stdout=subprocess.PIPE):
        where = {"NODEAGENT_REGISTRY_URL": self.url, "NODEAGENT_NODE_NAME": "bastion"}
        result = subprocess.run(
            [sys.executable, "-m", "nodeagent", *arguments, "--config", os.devnull],
            env=where | {"SUDO_USER": "ops", "TERM": "dumb", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert result.returncode == status, result.stderr
        assert "internal error" not in result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def names(self, *arguments, **options):
        document = self.json(*arguments, **options)
        return [each["node"] for each in document["nodes"] + document.get("spares", [])]


@pytest.fixture
def fleet(tmp_path):
    with Bastion(f"sqlite://{tmp_path}/registry.db", cluster="default") as made:
        for name, advertisement in {"fine": EIGHT_GPUS, "warm": WARM, "sick": SEVEN_GPUS}.items():
            made.join(name, advertisement)
        made.serve("gone").stop()
        made.heartbeat("reserve", job_size=4).beat(EIGHT_GPUS)
        made.heartbeat("broken", job_size=4).beat(SEVEN_GPUS)
        yield made


def test_nodes_shows_problems_first_with_their_devices_and_starts(fleet):
    lines = fleet.run("nodes").stdout.splitlines()

    began = f"{datetime.fromtimestamp(BEGAN):%Y-%m-%d %H:%M}"
    assert lines[0].startswith("sick is unhealthy: 0000:0b:00.0: Xid 48.")
    assert "Reset the GPU." in lines[0]
    assert lines[1].endswith(
        "2 of 4 nodes ready for work "
        "(1 down, 1 unhealthy, 1 degraded, 1 up, 1 spare, 1 unfit spare)"
    )
    assert lines[3:5] == [
        f"sick is unhealthy: 0000:0b:00.0 is withdrawn: Xid 48 (since {began})",
        f"warm is degraded: ssd1: it is hot (since {began})",
    ]
    rows = {line.split()[0]: line for line in lines[-6:]}
    assert list(rows) == ["gone", "sick", "warm", "fine", "broken", "reserve"]
    assert began in rows["sick"]
    assert "7 x NVIDIA H100 80GB HBM3, 1 withdrawn" in rows["sick"]
    assert fleet.run("--version").stdout.split()[1] in rows["fine"]


def test_nodes_gives_spares_the_keys_of_members(fleet):
    document = fleet.json("nodes")
    sick, (broken, reserve) = document["nodes"][2], document["spares"]

    assert [node["node"] for node in document["nodes"]] == ["fine", "warm", "sick", "gone"]
    assert (sick["ready"], sick["health"], sick["since"]) == (True, "unhealthy", BEGAN)
    assert sick["conditions"] == [
        {
            "code": "fault_xid_48",
            "health": "unhealthy",
            "subject": "0000:0b:00.0",
            "message": "Xid 48",
            "since": BEGAN,
            "remedy": "Reset the GPU.",
        }
    ]
    assert reserve.keys() == sick.keys()
    assert (reserve["task"], reserve["health"], broken["health"]) == (None, "healthy", "unhealthy")


@pytest.mark.parametrize(
    ("subject", "message", "line"),
    [
        ("ssd1", "ssd1 is unmounted", "ssd1 is unmounted"),
        ("io", "no connection", "io: no connection"),
    ],
)
def test_a_condition_names_its_subject_once(subject, message, line):
    assert str(Condition("any", message, subject=subject)) == line


def test_nodes_filters(fleet):
    assert fleet.names("nodes", "--unhealthy") == ["sick", "gone", "broken"]
    assert fleet.names("nodes", "FINE,reserve", "*ck") == ["fine", "sick", "reserve"]
    typo = fleet.run("nodes", "fine", "fien", status=1)
    assert "worker/0" in typo.stdout
    assert "no member or spare called fien" in typo.stderr


def test_nodes_fits_a_narrow_terminal_and_cuts_nothing(fleet):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    fleet.run("nodes", "sick", stdout=terminal)
    shown = os.read(screen, 2**16).decode()
    os.close(screen), os.close(terminal)

    assert max(map(len, shown.splitlines())) <= 80
    assert "    7 x NVIDIA H100 80GB HBM3, 1 withdrawn, 2 SSDs (750 GiB)" in shown.splitlines()


def test_status_and_doctor_show_another_nodes_record_and_nothing_of_this_machine(fleet):
    seen = fleet.json("status", "--node", "sick")
    assert (seen["local"], seen["stale"], seen["health"]) == (False, False, "unhealthy")
    assert (len(seen["accelerators"]), len(seen["disks"])) == (7, 2)
    shown = fleet.run("status", "--node", "sick").stdout
    for fact in ("sick is up and ready, but unhealthy", "GPU:6", "Reset the GPU.", "disks/ssd1"):
        assert fact in shown
    assert "a spare, but not fit" in fleet.run("status", "--node", "broken").stdout

    checks = fleet.json("doctor", "--node", "sick", status=1)["checks"]
    assert {check["name"] for check in checks} == {"certificates", "registry", "health"}
    assert (checks[-1]["name"], checks[-1]["remedy"]) == ("health", "On sick: Reset the GPU.")


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_a_mistyped_name_brings_no_advice_that_would_format_the_bastion(fleet, command):
    shown = fleet.run(command, "--node", "sikc").stdout
    assert "sikc is not a member" in shown
    assert "nodeagent nodes" in shown
    assert "nodeagent up" not in shown


def test_drain_and_undrain_take_many_and_go_on_past_a_typo(fleet):
    result = fleet.run("drain", "fine, typo", "RESERVE", "--reason", "new fans", status=1)
    assert "typo is not a member" in result.stderr
    assert "reserve is drained (new fans). It is a spare." in result.stdout
    assert fleet.registry.node("fine").drained == "new fans"
    began = fleet.registry.node("fine").drained_since
    listing = fleet.run("nodes").stdout
    assert f"fine is drained: new fans (since {moment(began)})" in listing
    assert "2 unfit spares" in listing
    assert fleet.json("nodes", "fine")["nodes"][0]["since"] == began
    assert re.search("Drained +new fans", fleet.run("status", "--node", "fine").stdout)

    assert fleet.names("undrain", "fine", "reserve") == ["fine", "reserve"]
    assert fleet.registry.node("fine").fit
    assert fleet.registry.node("reserve").fit


@pytest.mark.parametrize(
    "arguments", [["evict"], ["evict", " ", "--down-for", "0s"], ["drain", ""]]
)
def test_an_empty_list_of_nodes_means_none(fleet, arguments):
    fleet.run(*arguments, status=2)
    assert len(fleet.tasks()) == 4


def test_evict_clears_up_only_what_has_been_down_long_enough(fleet):
    assert "Nothing to do" in fleet.run("evict", "--down-for", "1h").stdout
    assert fleet.names("evict", "fine", "--down-for", "0s") == []
    assert "Would evict gone" in fleet.run("evict", "--down-for", "0s", "--dry-run").stdout
    assert len(fleet.tasks()) == 4

    done = fleet.json("evict", "--down-for", "0s")
    assert (done["changed"], done["node"], done["task"]) == (True, "gone", 3)
    assert fleet.names("evict", "fine", "warm") == ["fine", "warm"]
    assert fleet.tasks() == {"sick": 2}


def test_events_tell_of_a_node_that_is_gone_and_who_evicted_it(fleet):
    began = time.time()
    fleet.run("evict", "sick")

    events = fleet.json("events", "Sick")["events"]
    assert [event["kind"] for event in events if event["kind"] != "fault"] == ["joined", "evicted"]
    assert "Xid 48" in next(event["message"] for event in events if event["kind"] == "fault")
    assert "bastion (ops)" in events[-1]["message"]
    assert began <= events[-1]["time"] <= time.time()

    everyone = fleet.json("events", "--since", "1h")["events"]
    assert {"fine", "gone", "reserve"} <= {event["node"] for event in everyone}
    assert everyone == sorted(everyone, key=lambda event: event["time"])
    assert "evicted" in fleet.run("events").stdout.splitlines()[-1]
    assert "Nothing is recorded" in fleet.run("events", "--since", "0s").stdout


def test_diff_compares_only_nodes_of_one_kind(tmp_path):
    def kind(machine, driver):
        return replace(CPU, facts={MACHINE: machine, "driver": driver})

    with Bastion(f"sqlite://{tmp_path}/registry.db", cluster="default") as fleet:
        for name in "abc":
            fleet.join(name, kind("large", "570"))
        fleet.join("small", kind("small", "535"))
        assert len(fleet.run("nodes", "--diff").stdout.splitlines()) == 1
        fleet.join("b", kind("large", "560"))
        [found] = fleet.json("nodes", "--diff")["differences"]
    assert [found[key] for key in ("fact", "usual", "node", "value")] == [
        "driver",
        "570",
        "b",
        "560",
    ]


def test_a_pattern_must_match_some_nodes_and_asks_before_all(fleet):
    assert "tpu-*" in fleet.run("drain", "tpu-*", status=1).stderr
    assert "--yes" in fleet.run("drain", "*", status=2).stderr
    assert fleet.names("drain", "w*", "--wait") == ["warm"]
    fleet.run("drain", "--unjoined", "newcomer", "--reason=burn-in")
    assert fleet.join("newcomer").drained == "burn-in"
