"""A node's own name and address, on networks made for the purpose."""

import pytest

from lab.sandbox import NOBODY

TWO_INTERFACES = """
    ip link add aa type veth peer bb; ip link set aa up; ip link set bb up
    ip address add 10.1.0.5/24 dev aa; ip address add fd01::5/64 dev aa nodad
    ip address add fd02::5/64 dev bb nodad
"""
BB_IPV4 = "ip address add 10.2.0.5/24 dev bb;"
OWN_HOST = """
from nodeagent.registry.identity import own_host
from nodeagent.config import load
print(own_host(load().settings))
"""
CASES = {
    "no route": ("", "", "127.0.0.1"),
    "default route": (BB_IPV4 + "ip route add default via 10.2.0.1", "", "10.2.0.5"),
    "lowest metric": (
        BB_IPV4 + "ip route add default dev aa metric 100; ip route add default dev bb metric 20",
        "",
        "10.2.0.5",
    ),
    "IPv6 only": ("ip -6 route add default via fd02::1", "", "fd02::5"),
    "toward etcd": (BB_IPV4 + "ip route add default dev aa", "etcd://10.2.0.9", "10.2.0.5"),
    "toward IPv6 etcd": ("ip route add default dev aa", "etcd://[fd02::9]", "fd02::5"),
    "etcd on this machine": ("ip address flush dev bb", "etcd://127.0.0.1", "10.1.0.5"),
}


@pytest.mark.parametrize(("routes", "url", "expected"), CASES.values(), ids=CASES)
def test_the_address_comes_from_the_routes_and_no_packet_is_sent(sandbox, routes, url, expected):
    sandbox.shell(TWO_INTERFACES + routes)
    counters = "grep -E '^Udp6?(:|OutDatagrams)|^Tcp:' /proc/net/snmp /proc/net/snmp6"
    before = sandbox.shell(counters)
    found = sandbox.run("python", "-c", OWN_HOST, env={"NODEAGENT_REGISTRY_URL": url}).stdout
    assert found.strip() == expected
    assert sandbox.shell(counters) == before


def test_a_host_name_that_cannot_name_a_node_is_explained(sandbox):
    sandbox.shell("echo '(none)' >/proc/sys/kernel/hostname")
    assert "Pass --node" in sandbox.nodeagent("leave", status=78).stderr


def test_other_users_read_roots_registry_or_else_get_their_own(sandbox):
    as_user = {"user": NOBODY, "env": {"XDG_STATE_HOME": "/run/home/state"}}
    sandbox.nodeagent("up", "--no-disks", "--node=mine", **as_user)
    assert sandbox.path("/run/home/state/nodeagent/registry.db").exists()
    assert sandbox.json("nodes")["nodes"] == []
    assert not sandbox.path("/var/lib/nodeagent").exists()

    sandbox.shell("umask 077; nodeagent up --no-disks --node=roots")
    assert [node["node"] for node in sandbox.json("nodes", **as_user)["nodes"]] == ["roots"]
    assert "may not change" in sandbox.nodeagent("evict", "roots", status=77, **as_user).stderr
