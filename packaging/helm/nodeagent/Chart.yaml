apiVersion: v2
name: nodeagent
description: Sets up a node's local SSDs, gives it a task, and keeps pods off it while it is unhealthy.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
