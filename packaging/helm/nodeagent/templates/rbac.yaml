{{- $settings := include "nodeagent.settings" . | fromJson }}
{{- $name := include "nodeagent.name" . }}
{{- $namespace := include "nodeagent.registryNamespace" . }}
{{- $agent := list (dict "namespace" .Release.Namespace "name" $name) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodeagent.labels" . | nindent 4 }}

{{- /* Roles outside the release's namespace carry its name, as two releases may share a name. */}}
{{- $wide := printf "%s-%s" .Release.Namespace $name }}
{{- if has "kubernetes" $settings.publish.targets }}
  {{- $verbs := list "get" "watch" "patch" }}
  {{- if $settings.publish.cordon }}{{ $verbs = append $verbs "list" }}{{ end }}
  {{- include "nodeagent.grant" (list . "" $wide $agent (dict "nodes" $verbs "nodes/status" (list "patch"))) }}
  {{- include "nodeagent.grant" (list . "default" (printf "%s-events" $wide) $agent (dict "events" (list "create"))) }}
{{- else if $namespace }}
  {{- include "nodeagent.grant" (list . "" $wide $agent (dict "nodes" (list "get"))) }}
{{- end }}

{{- if $namespace }}
  {{- $read := list "get" "list" "watch" }}
  {{- $write := concat $read (list "create" "patch" "delete") }}
  {{- $writers := concat $agent .Values.jobs.writers }}
  {{- include "nodeagent.grant" (list . $namespace (printf "%s-registry" $wide) $writers (dict "configmaps" $write "leases" $write)) }}
  {{- with .Values.jobs.readers }}
    {{- include "nodeagent.grant" (list $ $namespace (printf "%s-readers" $wide) . (dict "configmaps" $read "leases" $read)) }}
  {{- end }}
{{- end }}

{{- /* A role and its binding. Takes the root, a namespace or "", a name, accounts, and verbs by resource. */}}
{{- define "nodeagent.grant" }}
{{- $namespace := index . 1 }}
{{- $name := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "nodeagent.labels" (first .) | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $resource, $verbs := index . 4 }}
  - apiGroups: [{{ ternary "coordination.k8s.io" "" (eq $resource "leases") | quote }}]
    resources: [{{ $resource }}]
    verbs: {{ toJson $verbs }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  {{- range index . 3 }}
  - {kind: ServiceAccount, namespace: {{ .namespace | quote }}, name: {{ .name | quote }}}
  {{- end }}
{{- end }}
