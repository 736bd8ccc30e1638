# A pod on each of two nodes, which find each other through the registry. Install the chart with
#   --set 'jobs.readers[0].namespace=default,jobs.readers[0].name=trainer'
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainer
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      serviceAccountName: trainer
      restartPolicy: Never
      nodeSelector:
        nodeagent.internal/job: worker
        nodeagent.internal/ready: "true"
      # A task's address is its node's.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      initContainers:
        # nodeagent brings its own Python, so it runs in any image that has glibc.
        - name: copy-nodeagent
          image: localhost/nodeagent:0.3.0
          command: [cp, -R, /usr/lib/nodeagent/., /opt/nodeagent]
          volumeMounts:
            - {name: nodeagent, mountPath: /opt/nodeagent}
      containers:
        - name: train
          image: your-training-image
          command: [/opt/nodeagent/bin/python, -Im, nodeagent, exec, torch, --wait, worker=2, --]
          args: [python, train.py]
          env:
            - {name: NODEAGENT_REGISTRY_URL, value: "kubernetes://nodeagent"}
            - name: NODEAGENT_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            # The task's port. Naming it also keeps two of these pods off one node.
            - containerPort: 2222
          # NCCL pins memory for RDMA.
          securityContext: {capabilities: {add: [IPC_LOCK]}}
          # Ask for all of the node's GPUs, since the job is told of all of them:
          # resources: {limits: {nvidia.com/gpu: 8}}
          volumeMounts:
            - {name: nodeagent, mountPath: /opt/nodeagent}
            # The job is told of these in NODEAGENT_RUN_SCRATCH_DIRS.
            - {name: ssds, mountPath: /mnt/disks}
            # The default of 64 MiB is too small for NCCL and for data loaders.
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: nodeagent, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: ssds, hostPath: {path: /mnt/disks}}
