"""One etcd member: endpoints that fail, restarts and compaction."""

import http.server
import socket
import threading
import time

import pytest

from nodeagent.cluster.gateway import RefusalError
from nodeagent.errors import UnavailableError
from tests.support.etcd import Etcd, unused_loopback_host
from tests.support.members import CPU, Cluster


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path / "etcd") as server:
        yield server


@pytest.fixture
def closed():
    with socket.socket() as bound:
        bound.bind((unused_loopback_host(), 0))
        yield "{}:{}".format(*bound.getsockname())


@pytest.fixture
def silent():
    with socket.create_server((unused_loopback_host(), 0)) as listener:
        yield "{}:{}".format(*listener.getsockname())


@pytest.fixture
def web_server():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield "{}:{}".format(*server.server_address)
        server.shutdown()


def test_endpoints_that_fail_are_passed_over(shared_etcd, closed, silent, web_server):
    url = f"etcd://{closed},{silent},{web_server},{shared_etcd.endpoint}"
    with Cluster(url, timeout=8) as cluster:
        assert cluster.join("a").task == 0


def test_an_unreachable_registry_names_each_endpoint_and_why(closed, silent, web_server):
    url = f"etcd://{closed},{web_server},{silent}"
    with Cluster(url, timeout=3) as cluster, pytest.raises(UnavailableError) as caught:
        cluster.tasks()
    assert f"{closed}: connection refused" in caught.value.message
    assert f"{silent}: no answer in time" in caught.value.message
    assert f"{web_server}: its answer (HTTP 501) is not from etcd" in caught.value.message


def test_a_watch_resumes_after_a_restart_a_compaction_and_a_wipe(etcd):
    def until(nodes):
        next(seen for seen in changes if [member.node for member in seen.members] == nodes)

    with Cluster(etcd.url) as cluster:
        changes = cluster.registry.follow(time.monotonic() + 120)
        until([])
        cluster.join("a")
        until(["a"])

        etcd.kill()
        etcd.start()
        cluster.join("b")
        until(["a", "b"])

        etcd.kill()
        etcd.start()
        cluster.registry.remove("a", "left")
        etcd.compact()
        until(["b"])

        etcd.kill()
        etcd.folder = etcd.folder.with_name("blank")
        etcd.start()
        cluster.join("c")
        until(["c"])


def test_an_outage_that_lasts_to_the_deadline_is_what_a_watch_reports(etcd):
    with Cluster(etcd.url) as cluster:
        changes = cluster.registry.follow(time.monotonic() + 2)
        next(changes)
        etcd.kill()
        with pytest.raises(UnavailableError, match="connection refused"):
            next(changes)


def test_a_heartbeat_carries_on_after_an_outage(etcd):
    with Cluster(etcd.url, timeout=2) as cluster:
        heartbeat = cluster.serve("a")
        etcd.kill()
        with pytest.raises(UnavailableError):
            heartbeat.beat(CPU)
        etcd.start()
        etcd.wait_until_ready()
        assert heartbeat.beat(CPU).ready


def test_a_full_etcd_says_so(tmp_path):
    flags = ["--quota-backend-bytes=1"]
    with Etcd(tmp_path / "etcd", flags=flags) as etcd, Cluster(etcd.url) as cluster:
        with pytest.raises(RefusalError, match="space exceeded"):
            cluster.join("a")
        assert cluster.tasks() == {}
