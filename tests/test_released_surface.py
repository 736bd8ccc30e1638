"""All that users of the last release could rely on is still there.

The same steps are run on the release and on this tree. Each yields facts, such as
"up takes --job VALUE". This tree may have more of them than the release, and may lack none.
"""

import ast
import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lab import release
from lab.cache import cached
from lab.daemon import METRICS, Served
from lab.machines import Machine
from lab.sandbox import CHECKOUT, NOBODY, Sandbox
from tests.support.disks import put

INSIDE = CHECKOUT / "tests/support/surface_inside.py"
SPOIL_A_RECORD = """
import sqlite3
with sqlite3.connect("/var/lib/nodeagent/registry.db") as database:
    database.execute("UPDATE entries SET value = x'00' WHERE key LIKE '%/view/nodes/other'")
"""

# Programs compare the values of these JSON keys with words that they know.
WORD_KEYS = {"code", "outcome", "role", "schema_version", "state", "steps"}
# The changelog has the upgrade step for these.
CORRECTED_DEFAULTS = {"supervisor.silence"}
RETIRED_CODES = {"root_matched"}


class Walk:
    """A day in the life of a node, run with the package in one tree."""

    def __init__(self, tree, sandbox):
        self.sandbox = sandbox
        self.env = {"PYTHONPATH": str(tree)}
        self.machine = Machine(sandbox.folder / "machine")
        self.facts = set()

    def run(self, line, env=None, **options):
        env = self.env | (env or {})
        result = self.sandbox.nodeagent(*line.split(), env=env, status=None, **options)
        self.facts.add(f"`{line}` exits with {result.returncode}")
        return result.stdout

    def json(self, line, **options):
        document = json.loads(self.run(f"{line} --json", **options) or "null")
        self.facts.update(f"`{line}` prints {fact}" for fact in keys_of(document))
        return document

    def settings(self):
        for section, table in self.json("config")["settings"].items():
            for name, value in table.items():
                if f"{section}.{name}" not in CORRECTED_DEFAULTS:
                    self.facts.add(f"{section}.{name} is {value!r} by default")
        example = (release.checkout(release.LAST) / "systemd/nodeagent.toml").read_text()
        variables = {
            f"NODEAGENT_{section}_{name}".upper(): json.dumps(value).strip('"')
            for section, table in tomllib.loads(re.sub(r"(?m)^#(?=\w)", "", example)).items()
            for name, value in table.items()
        }
        script = {
            "NODE_LOCAL_SSDS_EXT": "1,scsi,fs",
            "NODE_LOCAL_SSDS_EPHEMERAL": "true",
            "CONTAINER_RUNTIME_NAME": "docker",
        }
        for env in variables, script:
            sources = json.loads(self.run("config --json", env))["sources"]
            self.facts.update(f"{name} sets {key}" for key, name in sources.items() if name in env)

    def hardware(self):
        _, _, used = self.sandbox.add_google_ssds(3)
        put(used, b"someone's data")
        self.sandbox.add_disk("google-persistent-disk-1")
        self.sandbox.configure('[disks]\nblock = 1\nbind = ["/var/lib/images"]')
        self.sandbox.path("/var/lib/images").mkdir()
        self.gpus = self.machine.add_nvidia_gpus(3)
        self.gpus[0].add_links(2, 0, self.gpus[1].address)
        self.machine.add_rdma_port("mlx5_0", "0000:20:00.0")
        self.machine.install(self.sandbox)
        self.json("scan --all")
        self.json("topology")
        self.run("mount-ssds", user=NOBODY)
        self.run("mount-ssds --block 99")
        self.run("scan --config /absent.toml")
        self.json("mount-ssds")

    def cluster(self):
        self.json("up")
        for line in (
            "devices",
            "device-name /job:a/replica:0/task:0/gpu:0 nonsense",
            "server-def --session-config",
            "env tensorflow",
            "env jax",
            "env torch",
            "wait worker=2 --timeout 0",
            "doctor",
            "drain",
        ):
            self.json(line)
        self.run("exec torch -- /absent")
        labels = self.json("publish nfd --dry-run")["content"]
        self.facts.update(f"the label {name}" for name in re.findall(r"(?m)^[^#=\n]+=", labels))

    def daemon(self):
        served = Served(self.sandbox, "--metrics", METRICS, env=self.env)
        self.gpus[2].log_xid(79)
        served.until(lambda: served.metric("devices", health="unhealthy"))
        served.until(lambda: served.metric("cluster_members"))
        for family in text_string_to_metric_families(served.scrape()):
            self.facts.add(f"the {family.type} {family.name}")
            self.facts.update(f"{it.name} has labels {sorted(it.labels)}" for it in family.samples)
        self.json("status")
        served.stop()
        self.json("clear-faults")

    def bad_record(self):
        self.run("up --node other --no-disks")
        self.sandbox.run("python", "-c", SPOIL_A_RECORD)
        self.json("nodes")
        self.facts.update(self.sandbox.run("python", "-P", INSIDE, env=self.env).stdout.split("\n"))

    def departure(self):
        for line in "undrain", "evict other", "leave", "unmount-ssds", "wipe-ssds 2 --yes":
            self.json(line)


def keys_of(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from keys_of(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")
    elif value is not None:
        yield f"{path} as {'a number' if type(value) in (int, float) else type(value).__name__}"
        if path.rpartition(".")[2].removesuffix("[]") in WORD_KEYS:
            yield f"{path} = {value}"


def observe(tree, folder):
    with Sandbox(folder) as sandbox:
        walk = Walk(tree, sandbox)
        walk.settings()
        walk.hardware()
        walk.cluster()
        walk.daemon()
        walk.bad_record()
        walk.departure()
        walk.machine.close_kernel_log()
    return walk.facts


def test_commands_settings_json_metrics_exit_codes_and_the_python_api(tmp_path):
    def record(folder):
        facts = observe(release.checkout(release.LAST), tmp_path / "released")
        (folder / "facts").write_text("\n".join(facts))

    steps = [release.LAST.encode(), Path(__file__).read_bytes(), INSIDE.read_bytes()]
    released = set((cached("surface", steps, record) / "facts").read_text().split("\n"))
    assert {"`mount-ssds --json` exits with 65", "up takes --job VALUE"} <= released
    lost = released - observe(CHECKOUT, tmp_path / "current")
    assert not lost, "\n".join(["No longer true:", *sorted(lost)])


def nodes_of(tree, pattern="**/*.py"):
    for file in (tree / "nodeagent").glob(pattern):
        yield from ast.walk(ast.parse(file.read_bytes()))


def words_in(nodes):
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return {text for text in constants if type(text) is str and re.fullmatch("[a-z_]+", text)}


def test_reason_codes_that_no_walk_reaches_are_still_in_the_source():
    released = words_in(nodes_of(release.checkout(release.LAST), "disks/codes.py"))
    for node in nodes_of(release.checkout(release.LAST)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Condition" and node.args:
            released |= words_in(ast.walk(node.args[0]))
    assert {"row_remap_failed", "array_blocked", "not_a_member"} <= released
    # It was made up for the records of release 0.1.0, whose agents no longer run alongside.
    assert released - words_in(nodes_of(CHECKOUT)) == RETIRED_CODES | {"device_degraded"}


def units_and_rules(tree):
    for file in (tree / "systemd").iterdir():
        yield file.name
        lines = re.findall(r"(?m)^(?:Type|WantedBy)=.*|alert: \w+", file.read_text())
        yield from (f"{file.name}: {line}" for line in lines)


def scripts(tree):
    return (file.name for file in (tree / "scripts").iterdir() if os.access(file, os.X_OK))


@pytest.mark.parametrize("facts", [units_and_rules, scripts])
def test_shipped_files(facts):
    released = set(facts(release.checkout(release.LAST)))
    assert released
    assert released - set(facts(CHECKOUT)) == set()
