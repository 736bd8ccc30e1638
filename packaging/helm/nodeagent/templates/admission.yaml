{{- /* RBAC cannot limit a grant to a pod's own Node, or to names with a prefix. These policies do. */}}
{{- if include "nodeagent.hasPolicies" . }}
{{- $agent := list (dict "namespace" .Release.Namespace "name" (include "nodeagent.name" .)) }}
{{- include "nodeagent.policy" (dict
  "root" .
  "name" "own-node"
  "accounts" $agent
  "resources" (list "nodes" "nodes/status")
  "allowed" "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]"
  "message" "nodeagent may change only the Node that its pod runs on") }}
{{- /* `up` and `doctor` try their permission by a dry run, under a name that starts nodeagent-. */}}
{{- with include "nodeagent.registryNamespace" . }}
{{- include "nodeagent.policy" (dict
  "root" $
  "name" "registry"
  "accounts" (concat $agent $.Values.jobs.writers)
  "resources" (list "configmaps" "leases")
  "allowed" (printf "request.namespace != %s || (object != null ? object : oldObject).metadata.name.matches(request.dryRun ? '^nodeagent[.-]' : '^nodeagent[.]')" (toJson .))
  "message" "in the registry's namespace this account may change only the registry's own objects") }}
{{- end }}
{{- end }}

{{- /* A policy that refuses what these accounts do to these resources unless allowed, and its binding. */}}
{{- define "nodeagent.policy" }}
{{- $name := printf "%s-%s-%s" .root.Release.Namespace (include "nodeagent.name" .root) .name }}
{{- $metadata := dict "name" $name "labels" (include "nodeagent.labels" .root | fromYaml) }}
{{- $users := list }}
{{- range .accounts }}
  {{- $users = append $users (printf "system:serviceaccount:%s:%s" .namespace .name) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: {{ toJson .resources }}
  matchConditions:
    - name: accounts
      expression: {{ printf "request.userInfo.username in %s" (toJson $users) | toJson }}
  validations:
    - expression: {{ toJson .allowed }}
      message: {{ toJson .message }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
