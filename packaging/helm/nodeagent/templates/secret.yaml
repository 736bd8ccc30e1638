{{- /* Root runs these on every node. Whoever may write to the registry may write ConfigMaps. */ -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "nodeagent.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodeagent.labels" . | nindent 4 }}
data:
  {{- range $name, $script := .Values.slowChecks.scripts }}
  check.{{ $name }}: {{ replace "\r\n" "\n" $script | b64enc | quote }}
  {{- end }}
  nodeagent.toml: {{ include "nodeagent.settingsFile" . | b64enc | quote }}
