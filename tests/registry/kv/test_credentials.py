"""etcd behind mutual TLS and a login."""

import time

import pytest

from lab.etcd import Authority, Etcd
from lab.members import Cluster
from nodeagent.errors import SettingsError, UnavailableError

PASSWORD = "sésame, with spaces"


def refusal(url, **options):
    with (
        pytest.raises((SettingsError, UnavailableError)) as caught,
        Cluster(url, **options) as cluster,
    ):
        cluster.tasks()
    return caught.value


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls") / "ours")


@pytest.fixture(scope="module")
def etcd(authority):
    with Etcd(authority.folder / "etcd", authority=authority, mutual=True) as server:
        server.require_login("node", PASSWORD, "/team/train/")
        yield server


@pytest.fixture
def good(authority, tmp_path):
    cert, key = authority.issue("client")
    (tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    files = {"ca": authority.cert, "cert": cert, "key": key, "password": tmp_path / "password"}
    return {f"{name}_file": str(path) for name, path in files.items()} | {
        "user": "node",
        "prefix": "/team",
        "cluster": "train",
    }


def test_everything_works_with_rights_to_the_cluster_prefix_alone(etcd, good):
    with Cluster(etcd.url, **good) as cluster:
        changes = cluster.registry.follow(time.monotonic() + 60)
        next(changes)
        heartbeat = cluster.serve("a")
        assert next(changes).members[0].ready
        heartbeat.stop()
        assert (
            cluster.registry.space.store.age(cluster.registry.space.keys.last_seen_lease("a"))
            is not None
        )
        assert cluster.registry.remove("a").state == "down"


def test_a_login_that_etcd_has_forgotten_is_made_again(etcd, good):
    with Cluster(etcd.url, **good) as cluster:
        cluster.tasks()
        etcd.kill()
        etcd.start()
        assert cluster.tasks() == {}


def test_systemd_credentials_stand_in_for_the_files(etcd, good, tmp_path, monkeypatch):
    for name in ("ca", "cert", "key", "password"):
        (tmp_path / f"nodeagent.etcd-{name}").symlink_to(good.pop(f"{name}_file"))
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    with Cluster(etcd.url, **good) as cluster:
        assert cluster.tasks() == {}


def test_each_wrong_credential_is_named(etcd, good, authority, tmp_path):
    def pair(files):
        return dict(zip(("cert_file", "key_file"), map(str, files), strict=True))

    stranger = Authority(tmp_path / "theirs")
    foreign = pair(stranger.issue("client"))
    (tmp_path / "wrong").write_text("not the sésame")
    (tmp_path / "empty").write_text("\n")
    cases = [
        ({"ca_file": str(stranger.cert)}, "server certificate is not trusted"),
        ({"ca_file": str(tmp_path / "wrong")}, "cannot use the CA certificate"),
        ({"ca_file": str(tmp_path / "absent")}, "cannot read the CA certificate"),
        ({"cert_file": None, "key_file": None}, "wants a valid client certificate"),
        (foreign, "wants a valid client certificate"),
        ({"key_file": foreign["key_file"]}, "key values mismatch"),
        (pair(authority.issue("named", subject="/CN=node")), "has a Common Name"),
        ({"password_file": str(tmp_path / "wrong")}, "refused the password of user node"),
        ({"password_file": str(tmp_path / "empty")}, "does not hold a password"),
        ({"password_file": None}, "there is no password"),
        ({"user": None, "password_file": None}, "requires a login"),
        ({"cluster": "another"}, "does not permit user node"),
    ]
    for change, message in cases:
        error = refusal(etcd.url, **good | change)
        assert message in error.message
        assert error.exit_code == 78
        assert "sésame" not in f"{error.message} {error.hint}"


def test_the_wrong_scheme_is_named(etcd, shared_etcd):
    assert "use etcds://" in refusal(f"etcd://{etcd.endpoint}", timeout=1).message
    error = refusal(f"etcds://{shared_etcd.endpoint}", timeout=1)
    assert "use etcd://" in f"{error.message} {error.hint}".lower()


def test_the_password_is_in_no_output(authority, good, sandbox):
    with Etcd(sandbox.folder / "etcd", sandbox, host="127.0.0.1", authority=authority) as etcd:
        etcd.require_login("node", PASSWORD, "/team/train/")
        settings = good | {"url": etcd.url}
        sandbox.configure(
            "".join(f"registry.{key} = '{value}'\n" for key, value in settings.items())
        )
        for command in (["up", "--no-disks"], ["config"]):
            result = sandbox.nodeagent(*command, env={"NODEAGENT_LOG_LEVEL": "debug"})
            assert etcd.url in result.stdout
            assert "with spaces" not in result.stdout + result.stderr
