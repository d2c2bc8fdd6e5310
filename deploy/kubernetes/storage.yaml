# The registry, the backbone's download and the base training set. It must support file locks,
# and let user 10001 write to its top folder.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: wood-monitor}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
