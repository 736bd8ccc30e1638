{{- define "nodeagent.name" -}}
{{- ternary .Release.Name (printf "%s-nodeagent" .Release.Name) (contains "nodeagent" .Release.Name) -}}
{{- end }}

{{- define "nodeagent.selector" -}}
app.kubernetes.io/name: nodeagent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodeagent.labels" -}}
{{ include "nodeagent.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The settings with the chart's defaults, as JSON. */}}
{{- define "nodeagent.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- $defaults := dict
  "registry" (dict "url" (printf "kubernetes://%s" .Release.Namespace))
  "disks" (dict "enabled" .Values.formatDisks "mount_root" "/mnt/disks")
  "accelerators" (dict "nvml_events" false)
  "node" (dict "state_dir" "/var/lib/nodeagent")
  "publish" (dict "targets" list) }}
{{- range $name, $section := $defaults }}
  {{- $given := get $settings $name | default dict }}
  {{- range $key, $value := $section }}
    {{- if kindIs "invalid" (index $given $key) }}{{ $_ := set $given $key $value }}{{ end }}
  {{- end }}
  {{- $_ := set $settings $name $given }}
{{- end }}
{{- if and (dig "health" "boot_checks" list $settings) (not $settings.publish.startup_taint) (has "kubernetes" $settings.publish.targets) }}
  {{- $_ := set $settings.publish "startup_taint" "nodeagent.internal/not-ready" }}
{{- end }}
{{- if or $settings.disks.bind $settings.disks.ephemeral }}
  {{- fail "a pod starts too late to move the kubelet's or the runtime's folders: set disks.bind and disks.ephemeral on the host, for nodeagent-ssds.service" }}
{{- end }}
{{- if $settings.node.name }}
  {{- fail "settings.node.name would give every node the same name; each takes its Node's" }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{/* The text of nodeagent.toml. */}}
{{- define "nodeagent.settingsFile" -}}
{{- range $name, $section := include "nodeagent.settings" . | fromJson }}
[{{ toJson $name }}]
{{- range $key, $value := $section }}
{{- if not (kindIs "invalid" $value) }}
{{ toJson $key }} = {{ include "nodeagent.toml" $value }}
{{- end }}
{{- end }}
{{ end }}
{{- end }}

{{/* Empty unless the registry is kept in Kubernetes. */}}
{{- define "nodeagent.registryNamespace" -}}
{{- $url := (include "nodeagent.settings" . | fromJson).registry.url | trim | lower }}
{{- if hasPrefix "kubernetes://" $url }}{{ trimPrefix "kubernetes://" $url | trimSuffix "/" }}{{ end }}
{{- end }}

{{/* Empty unless the admission policies are installed. From 1.30 a pod's token names its Node. */}}
{{- define "nodeagent.hasPolicies" -}}
{{- if and (ne (toString .Values.admissionPolicies) "false") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}yes{{ end }}
{{- end }}

{{/*
The pods' affinity, as JSON. A pod that listens for NVML's events holds the driver open, so it
leaves a Node for as long as NVIDIA's GPU Operator asks the driver's clients to.
*/}}
{{- define "nodeagent.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- if (include "nodeagent.settings" . | fromJson).accelerators.nvml_events }}
  {{- $paused := dict "key" "nvidia.com/gpu.deploy.client" "operator" "NotIn" "values" (list "false" "paused-for-driver-upgrade" "paused-for-mig-change") }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity }}
  {{- range $terms }}{{ $_ := set . "matchExpressions" (append (.matchExpressions | default list) $paused) }}{{ end }}
  {{- $_ := set $affinity "nodeAffinity" (set ($affinity.nodeAffinity | default dict) $required (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- toJson $affinity }}
{{- end }}

{{/* One value. Helm's toToml would turn a whole number from a file into a float. */}}
{{- define "nodeagent.toml" -}}
{{- if kindIs "map" . }}
  {{- $pairs := list }}
  {{- range $key, $value := . }}
    {{- $pairs = append $pairs (printf "%s = %s" (toJson $key) (include "nodeagent.toml" $value)) }}
  {{- end }}
  {{- printf "{ %s }" (join ", " $pairs) }}
{{- else if kindIs "slice" . }}
  {{- $items := list }}
  {{- range . }}{{ $items = append $items (include "nodeagent.toml" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $items) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}
