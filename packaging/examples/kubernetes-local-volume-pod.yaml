# A pod that writes to a local SSD. kubernetes-local-volumes.sh makes the volumes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: scratch
spec:
  storageClassName: local-ssd
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: scratch
spec:
  restartPolicy: Never
  containers:
    - name: write
      image: localhost/nodeagent:0.3.0
      command: [sh, -c, "df --output=source /scratch >/scratch/hello"]
      volumeMounts:
        - {name: scratch, mountPath: /scratch}
  volumes:
    - name: scratch
      persistentVolumeClaim: {claimName: scratch}
