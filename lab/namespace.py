"""A namespace for the registry, with an account that may do what the docs list and no more."""

import yaml

VERBS = ("get", "list", "watch", "create", "patch", "delete")
GROUPS = {"leases": "coordination.k8s.io", "configmaps": ""}


class Namespace:
    def __init__(self, api, name="registry"):
        self.api, self.name, self.url = api, name, f"kubernetes://{name}"
        api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        self.token = self.account("agent", VERBS)
        self.kubeconfig = api.kubeconfig(self.token)

    def account(self, name, verbs):
        """The token of a new service account that may do this with Leases and ConfigMaps."""
        named = {"name": name, "namespace": self.name}
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": named}
        rules = [
            {"apiGroups": [group], "resources": [kind], "verbs": list(verbs)}
            for kind, group in GROUPS.items()
        ]
        binding = {
            "subjects": [{"kind": "ServiceAccount", **named}],
            "roleRef": {"kind": "Role", "name": name},
        }
        manifests = [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": named},
            {**rbac, "kind": "Role", "rules": rules},
            {**rbac, "kind": "RoleBinding", **binding},
        ]
        self.api.apply(yaml.safe_dump_all(manifests))
        token = self.api.token(self.name, name)
        self.api.retry(lambda: self.api.request("GET", self.path("leases"), token=token))
        return token

    def path(self, kind, name=""):
        start = f"/apis/{GROUPS[kind]}" if GROUPS[kind] else "/api"
        return f"{start}/v1/namespaces/{self.name}/{kind}/{name}".rstrip("/")
