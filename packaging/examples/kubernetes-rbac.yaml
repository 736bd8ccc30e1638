# All that `nodeagent publish kubernetes` needs. Patching nodes/status reaches labels,
# annotations, capacity and conditions, but not taints or anything else in a Node's spec.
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
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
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
