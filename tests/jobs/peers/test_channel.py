"""The peer channel, against a real server on loopback."""

import random
import socket
import sys
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from subprocess import PIPE, Popen

import pytest
from msgspec import Struct

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.peers import keys
from nodeagent.jobs.peers.client import Peer, PeerClient, connect, knock
from nodeagent.jobs.peers.errors import (
    PeerFailedError,
    PeerHungUpError,
    PeerRefusedError,
    PeerSilentError,
)
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.link import GREETING, PROTOCOL
from nodeagent.jobs.peers.server import MAX_CALLERS, SECONDS_TO_PROVE, Server
from nodeagent.jobs.run.watcher import Watcher
from nodeagent.model.run import Contact, Reach

HOST = "127.0.0.1"
ANSWERER, FRIEND, STRANGER = Identity(), Identity(), Identity()
PEER = f"""
import os
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.server import Server
from nodeagent.jobs.run.watcher import Ping, Pong
server = Server(identity := Identity(), bool, [0], "{HOST}")
server.handlers.add(Ping, lambda *_: Pong(0))
server.start()
print(identity.key, server.port, flush=True)
os.read(0, 1)
os._exit(0)
"""


class Echo(Struct):
    text: str


class Download(Struct):
    size: int


def download(request, link):
    if request.size < 0:
        raise NodeAgentError("no such size")
    link.send(request)
    link.write(random.Random(0).randbytes(request.size))


@pytest.fixture
def server():
    with closing(Server(ANSWERER, {FRIEND.key}.__contains__, [0], HOST)) as server:
        server.handlers.add(Echo, lambda request, link: Echo(request.text + link.peer_key))
        server.handlers.add(Download, download)
        server.start()
        yield server


def ask(server, identity=FRIEND, key=ANSWERER.key, timeout=SECONDS_TO_PROVE / 2):
    with closing(PeerClient(identity, Peer(HOST, server.port, key))) as client:
        return client.ask(Echo("hello "), Echo, timeout).text


def test_a_peer_gets_replies_streams_and_failures(server):
    assert len(FRIEND.key) == keys.KEY_LENGTH
    assert ask(server) == ask(server, Identity(FRIEND.secret)) == f"hello {FRIEND.key}"
    with connect(FRIEND, Peer(HOST, server.port, ANSWERER.key), 10) as link:
        assert link.read(link.ask(Download(10**6), Download).size) == random.Random(0).randbytes(
            10**6
        )
        with pytest.raises(PeerFailedError, match="no such size"):
            link.ask(Download(-1), Download)


def test_each_side_must_hold_the_key_that_the_other_expects(server):
    impostor = Identity()
    impostor.key = FRIEND.key
    for identity, key in (
        (STRANGER, ANSWERER.key),
        (impostor, ANSWERER.key),
        (FRIEND, STRANGER.key),
        (FRIEND, "not a key"),
    ):
        with pytest.raises(PeerHungUpError):
            ask(server, identity, key)


def test_a_closed_port_refuses_and_a_paused_peer_is_silent(server):
    def hang_up_once(request, link):
        link.send(request)
        link.close()

    server.handlers.add(Echo, hang_up_once)
    with closing(PeerClient(FRIEND, Peer(HOST, server.port, ANSWERER.key))) as client:
        assert [client.ask(Echo(text), Echo, 10).text for text in "ab"] == ["a", "b"]
        server.close()
        with pytest.raises(PeerRefusedError):
            client.ask(Echo(""), Echo, 10)
    never_started = Server(ANSWERER, bool, [0], HOST)
    with closing(never_started), pytest.raises(PeerSilentError):
        ask(never_started, timeout=0.1)


def test_strangers_are_sent_nothing_and_delay_no_peer(server):
    named = GREETING.pack(PROTOCOL, FRIEND.key.encode())
    noise = random.Random(1).randbytes
    with ExitStack() as stack:

        def call(opening):
            connection = stack.enter_context(socket.create_connection((HOST, server.port), 10))
            connection.sendall(opening)
            return connection

        for garbage in (
            b"GET / HTTP/1.1\r\n" * 9,
            noise(4096),
            GREETING.pack(PROTOCOL, STRANGER.key.encode()),
        ):
            with suppress(ConnectionResetError):
                assert call(garbage).recv(1) == b""
        call(named + noise(500))
        for idle in b"", named[:9], named:
            for _ in range(MAX_CALLERS + 10):
                call(idle)
            # In less time than the server gives the idle ones.
            assert ask(server).startswith("hello")


def test_a_certificate_holds_whatever_a_clock_shows():
    certificate = keys.x509.load_pem_x509_certificate(FRIEND._chain)
    assert certificate.not_valid_before_utc.year < 1970
    assert certificate.not_valid_after_utc.year == 9999


def test_a_peer_that_has_not_heard_of_us_shows_that_it_lives_only_if_we_know_its_key(server):
    said = SimpleQueue()
    watcher = Watcher(STRANGER, 15, lambda _, reach: said.put(reach), print)
    watcher.watch([Contact("a", ANSWERER.key, HOST, (server.port,))])
    assert said.get(timeout=30) == Reach.ANSWERS
    watcher.watch([])
    assert not knock(Peer(HOST, server.port, FRIEND.key), 10)


def test_a_peer_that_ends_between_two_pings_is_missed_at_once(monkeypatch):
    monkeypatch.setattr("nodeagent.jobs.run.watcher.SECONDS_BETWEEN_PINGS", 3600)
    said = SimpleQueue()
    watcher = Watcher(FRIEND, 15, lambda _, reach: said.put(reach), print)
    with Popen([sys.executable, "-c", PEER], stdin=PIPE, stdout=PIPE, text=True) as peer:
        key, port = peer.stdout.readline().split()
        watcher.watch([Contact("a", key, HOST, (int(port),))])
        assert said.get(timeout=30) == Reach.ANSWERS
    assert said.get(timeout=30) == Reach.REFUSED
    watcher.watch([])
