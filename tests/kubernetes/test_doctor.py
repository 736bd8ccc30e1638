import pytest

pytestmark = pytest.mark.kubernetes


@pytest.fixture
def doctor(machine):
    """What `doctor` says of Kubernetes, as each finding's result and message."""

    def findings(kubeconfig=None, **settings):
        env = {f"NODEAGENT_{key.upper()}": value for key, value in settings.items()}
        env |= {"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}
        checks = machine.json("doctor", env=env, status=None)["checks"]
        return [f"{it['result']}: {it['message']}" for it in checks if it["name"] == "kubernetes"]

    return findings


def test_it_says_nothing_unless_kubernetes_is_used_and_then_needs_a_kubeconfig(doctor):
    assert doctor() == []
    (finding,) = doctor(publish_targets="kubernetes")
    assert finding.startswith("problem: there is no kubeconfig")


def test_the_shipped_role_is_enough_to_publish_but_not_for_more(api, doctor, node):
    publishing = {"node_name": node, "publish_targets": "kubernetes"}
    *fine, lacking = doctor(api.kubeconfig(), **publishing)
    assert [each[:3] for each in fine] == ["ok:"] * 2
    assert lacking.startswith("warning: it may not patch nodes")

    more = {"publish_cordon": "true", "registry_url": "kubernetes://default"}
    found = "\n".join(doctor(api.kubeconfig(), **publishing, **more))
    for lacking in ("patch nodes,", "list nodes,", "create leases in namespace default"):
        assert f"problem: it may not {lacking}" in found
    assert "nodes/status" not in found


def test_a_kubelet_lacks_only_what_the_brake_needs(api, doctor):
    api.create_node("kubelet-node")
    settings = {"publish_targets": "kubernetes", "publish_cordon": "true"}
    found = doctor(api.kubeconfig("kubelet"), node_name="kubelet-node", **settings)
    api.request("DELETE", "/api/v1/nodes/kubelet-node")
    (lacking,) = (each for each in found if not each.startswith("ok"))
    assert "may not list nodes" in lacking


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        ("admin", "Node mistyped was not found"),
        ("kubelet", "the credentials are those of Node kubelet-node"),
        ("stranger", "it may not get nodes"),
        ("lapsed", "Unauthorized"),
    ],
)
def test_the_first_problem_is_the_cause(api, doctor, token, cause):
    found = doctor(api.kubeconfig(token), node_name="mistyped", publish_targets="kubernetes")
    assert cause in next(each for each in found if each.startswith("problem"))


def test_a_cordon_that_the_daemon_would_never_make_is_pointed_out(api, doctor, node):
    found = doctor(api.kubeconfig("admin"), node_name=node, publish_cordon="true")
    assert found[0].startswith("warning: the daemon neither cordons")
