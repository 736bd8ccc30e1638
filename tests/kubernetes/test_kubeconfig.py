import codecs

import pytest

from nodeagent.errors import SettingsError
from nodeagent.kubernetes.kubeconfig import find_context

CLUSTER = "clusters: [{name: c, cluster: {server: 'https://a', certificate-authority: ca.pem}}]\n"
USER = "users: [{name: u, user: {tokenFile: token}}, {name: other, user: 7}]\n"
CONTEXT = "contexts: [{name: x, context: {cluster: c, user: u}}]\ncurrent-context: x\n"


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


def test_listed_files_are_merged_and_paths_are_relative_to_their_file(tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    (tmp_path / "first").write_text(CLUSTER + CONTEXT)
    (tmp_path / "b/second").write_text(USER + CLUSTER.replace("//a", "//b") + "current-context: y")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/first::{tmp_path}/b/second")
    _, cluster, user = find_context(None)
    assert (cluster.server, cluster.certificate_authority) == ("https://a", f"{tmp_path}/ca.pem")
    assert user.token_file == f"{tmp_path}/b/token"


def test_with_no_kubeconfig_it_says_where_it_looked(tmp_path):
    with pytest.raises(SettingsError, match=f"no kubeconfig.*{tmp_path}/.kube/config"):
        find_context(None)

    (tmp_path / ".kube").mkdir()
    as_windows_saves_it = (CLUSTER + USER + CONTEXT).replace("\n", "\r\n").encode("utf-16-le")
    (tmp_path / ".kube/config").write_bytes(codecs.BOM_UTF16_LE + as_windows_saves_it)
    assert find_context(None).cluster.server == "https://a"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no current-context"),
        ("a: b\nc: [secret", "not YAML, at line 2"),
        ("- secret", "Expected `object`"),
        (USER + CONTEXT, "no cluster named c"),
        (CLUSTER + CONTEXT, "no user named u"),
        (CLUSTER.replace("server", "sever") + USER + CONTEXT, "cluster c: .*`server`"),
    ],
    ids=lambda text: text[:30],
)
def test_a_broken_kubeconfig_is_named_and_not_quoted(tmp_path, text, cause):
    (tmp_path / "broken").write_text(text)
    with pytest.raises(SettingsError, match=f"broken: .*{cause}") as caught:
        find_context(str(tmp_path / "broken"))
    assert "secret" not in caught.value.message


def test_impersonation_is_refused_rather_than_dropped(tmp_path):
    (tmp_path / "config").write_text(CLUSTER + CONTEXT + "users: [{name: u, user: {as: viewer}}]")
    with pytest.raises(SettingsError, match="imperson"):
        find_context(str(tmp_path / "config"))
