image:
  # `scripts/build-packages` builds the image. Push it to a registry that your nodes can reach.
  repository: localhost/nodeagent
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Format the blank local SSDs, and mount them on the host, before the daemon starts. Without this
# no disk is written to. It does nothing on a host where nodeagent-ssds.service has run.
formatDisks: false

# Any of nodeagent's settings, by section, as in nodeagent.toml. The RBAC follows from them.
# Unless set here, registry.url is kubernetes://NAMESPACE, and disks.enabled is formatDisks.
# accelerators.nvml_events is false: the pod reads Xids from the kernel's log, and so need not
# hold NVIDIA's driver open, which would block an upgrade of it.
settings:
  publish:
    targets: [kubernetes]
    # Cordon the Node while it is unhealthy or a check is pending. A drain cordons in any case.
    cordon: false
    # The key of a taint that new Nodes have, to be removed once the node is fit.
    # It is put back after a reboot, until the boot checks have passed.
    # Empty: nodeagent.internal/not-ready if health.boot_checks names any, and otherwise none.
    startup_taint: ""

# A second container runs `nodeagent check --run`, for SMART and your own checks.
slowChecks:
  enabled: true
  periodSeconds: 300
  # The text of each program in checks.d, by its name. They run in nodeagent's image, which has
  # bash, and nsenter for the host's programs.
  scripts: {}

metrics:
  # On the host's network. The probes use it too.
  port: 9477
  # For the Prometheus Operator. The pods also carry prometheus.io/scrape.
  podMonitor:
    enabled: false
    labels: {}

# The service accounts of training pods, such as [{namespace: ml, name: trainer}].
jobs:
  # These may read the registry, for `exec`, `env` and `wait`.
  readers: []
  # These may also write to it, for `run`.
  writers: []

# On Kubernetes 1.30 or later, confine each node's token to its own Node, and the registry's
# writers to the registry's objects. Installing the policies takes a cluster's administrator.
admissionPolicies: true

# Folders of the host that may hold libnvidia-ml.so.1, now or once a driver is installed.
nvmlFolders:
  - /run/nvidia/driver/usr/lib/x86_64-linux-gnu
  - /run/nvidia/driver/usr/lib/aarch64-linux-gnu
  - /run/nvidia/driver/usr/lib64
  - /home/kubernetes/bin/nvidia/lib64
  - /usr/lib/x86_64-linux-gnu/nvidia/current
  - /usr/lib/x86_64-linux-gnu
  - /usr/lib/aarch64-linux-gnu
  - /usr/lib64
  - /usr/lib/nvidia/tesla

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# It has to run on a Node that is tainted, to be the one that removes the taint.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  requests:
    cpu: 10m
    memory: 96Mi

# A pod is ready only while its node is, and one that is not counts against maxUnavailable.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 25%
startupProbe:
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  periodSeconds: 30
  timeoutSeconds: 10
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5

podAnnotations: {}
podLabels: {}
# For the containers of the daemon and the checks, as for etcd's certificates.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
