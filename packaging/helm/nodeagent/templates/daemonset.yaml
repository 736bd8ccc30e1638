{{- $settings := include "nodeagent.settings" . | fromJson }}
{{- $exposed := and (eq (include "nodeagent.registryNamespace" .) .Release.Namespace) (not (include "nodeagent.hasPolicies" .)) }}
{{- if and $exposed (regexMatch `"configMap(KeyRef)?":` (toJson (list .Values.extraVolumes .Values.extraEnv))) }}
  {{- fail "without admission policies, whoever may write to the registry could change a ConfigMap that root uses on every node: take extraVolumes and extraEnv from a Secret" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nodeagent.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodeagent.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nodeagent.selector" . | nindent 6 }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  template:
    metadata:
      labels:
        {{- include "nodeagent.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/settings: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: nodeagent
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "nodeagent.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ include "nodeagent.affinity" . }}
      tolerations: {{ toJson .Values.tolerations }}
      # For the node's address, its network ports and the kernel's device events.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # For the processes that hold a disk or a port, and the host's NVIDIA library.
      hostPID: true
      initContainers:
        - name: prepare
          {{- include "nodeagent.image" . | nindent 10 }}
          command: [bash, -c, {{ .Files.Get "prepare.sh" | toJson }}, prepare]
          args: {{ toJson .Values.nvmlFolders }}
          env:
            - {name: FORMAT_DISKS, value: {{ .Values.formatDisks | quote }}}
          securityContext:
            privileged: {{ .Values.formatDisks }}
          # The usual place is in /dev, which here is the host's.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {{ .Values.resources.requests | default dict | toJson }}}
          volumeMounts:
            - {name: nvml, mountPath: /nvml}
            {{- if .Values.formatDisks }}
            {{- include "nodeagent.mounts" $settings | nindent 12 }}
            - {name: mdadm, mountPath: /run/mdadm}
            - name: disks
              mountPath: {{ $settings.disks.mount_root | quote }}
              mountPropagation: Bidirectional
            {{- end }}
      containers:
        - name: nodeagent
          args: [serve]
          {{- include "nodeagent.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- with index $.Values $probe }}
          {{ $probe }}:
            httpGet: {host: 127.0.0.1, port: metrics, path: {{ $path }}}
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
        {{- if .Values.slowChecks.enabled }}
        - name: checks
          command:
            - bash
            - -c
            - |
              trap exit TERM
              while true; do
                nodeagent check --run & wait $!
                sleep {{ int .Values.slowChecks.periodSeconds }} & wait $!
              done
          {{- include "nodeagent.container" . | nindent 10 }}
          resources: {requests: {cpu: 1m, memory: 16Mi}}
        {{- end }}
      volumes:
        - {name: settings, secret: {secretName: {{ include "nodeagent.name" . }}, defaultMode: 0755}}
        - {name: nvml, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: machine-id, hostPath: {path: /etc/machine-id, type: FileOrCreate}}
        {{- $folders := dict "udev" "/run/udev" "runtime" "/run/nodeagent" "state" $settings.node.state_dir "disks" $settings.disks.mount_root }}
        {{- if .Values.formatDisks }}{{ $_ := set $folders "mdadm" "/run/mdadm" }}{{ end }}
        {{- with include "nodeagent.nfdFolder" $settings }}{{ $_ := set $folders "nfd" . }}{{ end }}
        {{- range $name, $path := $folders }}
        - {name: {{ $name }}, hostPath: {path: {{ $path | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
