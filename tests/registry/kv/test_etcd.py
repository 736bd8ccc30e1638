"""One etcd member: endpoints that fail, restarts and compaction."""

import contextlib
import http.server
import socket
import subprocess
import threading
import time

import pytest

from lab.etcd import Etcd, unused_loopback_host
from lab.members import CPU, Cluster, settings_for
from nodeagent.errors import UnavailableError
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import ConflictError, LeaseLostError
from nodeagent.registry.kv.store import Write, new_lease


@pytest.fixture
def closed():
    with socket.socket() as bound:
        bound.bind((unused_loopback_host(), 0))
        yield "{}:{}".format(*bound.getsockname())


@pytest.fixture
def silent():
    with socket.create_server((unused_loopback_host(), 0)) as listener:
        yield "{}:{}".format(*listener.getsockname())


@contextlib.contextmanager
def serving(handler):
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()


@pytest.fixture
def web_server():
    with serving(http.server.BaseHTTPRequestHandler) as endpoint:
        yield endpoint


class FailingStream(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"error": {"grpc_code": 14, "message": "etcdserver: no leader"}}')


class Learner(http.server.BaseHTTPRequestHandler):
    """Answers as etcd's ErrGRPCNotSupportedForLearner is defined in 3.6."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(400)
        self.end_headers()
        self.wfile.write(b'{"code": 9, "message": "etcdserver: rpc not supported for learner"}')


class GrpcOnly(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        """An HTTP/2 server opens with a SETTINGS frame, and hangs up on anything else."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(bytes.fromhex("000006040000000000000500004000"))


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


def test_a_renewal_that_fails_inside_its_stream_is_an_outage_with_its_cause():
    with (
        serving(FailingStream) as endpoint,
        Cluster(f"etcd://{endpoint}", timeout=1) as cluster,
        pytest.raises(UnavailableError, match="no leader"),
    ):
        cluster.registry.space.store.renew(new_lease())


def test_a_reply_over_the_limit_is_refused(etcd, monkeypatch):
    monkeypatch.setattr("nodeagent.registry.kv.gateway.MAX_REPLY_BYTES", 10)
    with Cluster(etcd.url, timeout=1) as cluster, pytest.raises(UnavailableError, match="limit"):
        cluster.tasks()


def test_a_lease_that_expires_while_it_is_granted_again_is_lost(etcd, monkeypatch):
    with Cluster(etcd.url) as cluster:
        store, lease = cluster.registry.space.store, new_lease()
        store.grant(lease, 600)
        monkeypatch.setattr(store, "renew", lambda _: False)
        with pytest.raises(LeaseLostError):
            store.grant(lease, 600)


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
        cluster.registry.remove("a")
        etcd.compact()
        until(["b"])

        etcd.restore()
        cluster.join("c")
        until(["c"])


@pytest.mark.timeout(60)
def test_the_end_of_a_burst_is_not_held_back_until_the_next_change(etcd, monkeypatch):
    """Somewhere in these, Python's buffer of 8 KiB ends inside the last message."""
    monkeypatch.setattr("nodeagent.registry.kv.etcd.pause", lambda *_: pytest.fail("it paused"))
    with Cluster(etcd.url) as cluster:
        patient = settings_for(etcd.url, registry={"timeout": 600, "ttl": 900})
        with open_registry(patient) as registry:
            views = registry.space.store.follow("burst/", time.monotonic() + 600)
            next(views)
            for count in range(1, 12):
                for number in range(count):
                    value = f"{count} {number}".encode().ljust(600)
                    cluster.registry.space.commit([Write("burst/key", value)], {})
                time.sleep(0.02)
                assert any(view["burst/key"].value == value for view in views)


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


def test_a_full_etcd_is_named_also_by_a_check_and_is_worth_another_try(tmp_path):
    flags = ["--quota-backend-bytes=1"]
    with Etcd(tmp_path / "etcd", flags=flags) as etcd, Cluster(etcd.url) as cluster:
        for use in (cluster.check, cluster.join, cluster.serve):
            with pytest.raises(UnavailableError, match="at its storage quota"):
                use("a")
        # conda-forge's etcd, which a user with no root gets, then refuses our reads too.
        if b"Version: 3.4.16" not in subprocess.check_output(["etcd", "--version"]):
            assert cluster.tasks() == {}


def test_a_learner_of_etcd_3_6_is_passed_over(shared_etcd):
    with (
        serving(Learner) as learner,
        Cluster(f"etcd://{learner},{shared_etcd.endpoint}") as cluster,
    ):
        assert cluster.join("a").task == 0


def test_a_port_that_speaks_only_grpc_is_named_as_a_cause():
    with (
        serving(GrpcOnly) as endpoint,
        Cluster(f"etcd://{endpoint}", timeout=0.5) as cluster,
        pytest.raises(UnavailableError, match="--listen-client-http-urls"),
    ):
        cluster.tasks()


def test_loopback_cannot_mix_with_other_hosts_in_either_order(shared_etcd):
    with Cluster(shared_etcd.url) as cluster:
        cluster.join("far", address="[fd00::9]:2222")
        with pytest.raises(ConflictError, match=r"loopback address.*such as fd00::9"):
            cluster.join("near", address="[::1]:2222")
        cluster.registry.remove("far")
        cluster.join("near", address="[::1]:2222")
        with pytest.raises(ConflictError, match="loopback addresses, such as near"):
            cluster.join("far", address="[fd00::9]:2222")
        cluster.join("near", address="[fd00::8]:2222")
        assert cluster.join("far", address="[fd00::9]:2222").task == 1
