import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from lab.members import Cluster
from nodeagent.errors import NodeAgentError, UnavailableError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state of a?b#c" / "registry.db"


@pytest.fixture
def cluster(file):
    with Cluster(f"sqlite://{file}", timeout=0.5) as made:
        yield made


def execute(file, script):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)


def test_reading_creates_nothing(cluster, file):
    cluster.check("a")
    assert cluster.tasks() == {}
    assert cluster.registry.remove("a") is None
    assert not file.parent.exists()


DAMAGE = {
    "text": (lambda file: file.write_text("not a database\n" * 50), "is damaged"),
    "cut short": (lambda file: file.write_bytes(file.read_bytes()[:5000]), "is damaged"),
    "a table gone": (lambda file: execute(file, "DROP TABLE leases"), "is damaged"),
    "newer": (lambda file: execute(file, "PRAGMA user_version = 2"), "has format 2"),
    "foreign": (lambda file: execute(file, "PRAGMA application_id = 0"), "another program's"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_registry_is_reported_and_kept(cluster, file, damage, message):
    cluster.join("a")
    damage(file)
    before = file.read_bytes()
    for use in (cluster.check, cluster.join, cluster.serve, cluster.state):
        with pytest.raises(NodeAgentError, match=message) as caught:
            use("a")
        assert str(file) in caught.value.message
    assert file.read_bytes() == before


def test_a_lock_that_is_never_released_means_try_later(cluster, file):
    cluster.join("a")
    with closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError, match="stayed locked"):
            cluster.join("b")


def test_a_lock_that_others_keep_passing_on_is_waited_for(cluster, file):
    def crowd():
        with closing(sqlite3.connect(file)) as other:
            other.execute("BEGIN EXCLUSIVE")
            locked.set()
            for _ in range(30):
                time.sleep(0.05)
                os.utime(file)  # As each of their commits would.

    cluster.join("a")
    locked = threading.Event()
    threading.Thread(target=crowd).start()
    locked.wait()
    assert cluster.join("b").task == 1


def test_a_reader_that_never_lets_go_does_not_block_the_owner(cluster, file):
    cluster.join("a")
    script = "c.execute('BEGIN'); c.execute('SELECT * FROM sqlite_master'); print(); input()"
    argv = sys.executable, "-uc", f"import sqlite3; c = sqlite3.connect('{file}'); {script}"
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        assert cluster.registry.drain("a", "repairs", "ops").drained == "repairs"
        reader.kill()
    assert cluster.registry.member("a").drained == "repairs"
