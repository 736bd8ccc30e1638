# For publishing from a host, without the Helm chart. Patching nodes/status reaches labels,
# annotations, capacity and conditions, but not taints or anything else in a Node's spec.
# A drain's cordon and publish.startup_taint also need `patch` on nodes, and publish.cordon needs
# `list` too. RBAC cannot confine this account to one Node, as the kubelet's and the chart's are.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeagent
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeagent
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeagent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodeagent
subjects:
  - kind: ServiceAccount
    name: nodeagent
    namespace: kube-system
