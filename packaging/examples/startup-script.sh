#!/bin/sh
# A cloud's start-up script or user data, for an image that has the package installed.
# It is safe to run on every boot.
set -eu

cat >/etc/nodeagent/conf.d/50-cluster.toml <<'END'
[node]
job = "worker"

[registry]
cluster = "training"
# url = "etcd://10.0.0.2:2379"
END

systemctl enable --now --no-reload nodeagent-ssds nodeagent
