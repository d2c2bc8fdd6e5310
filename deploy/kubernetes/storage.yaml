# The registry, the backbone's download and the base training set. It must support file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: wood-monitor}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
