# A shell on the claim, as the user that retrains. Many shared volumes ignore fsGroup, so the CronJob could not
# change what another user wrote. It is off until you scale it to 1.
apiVersion: apps/v1
kind: Deployment
metadata: {name: wood-setup}
spec:
  replicas: 0
  selector:
    matchLabels: {app.kubernetes.io/name: wood-setup}
  template:
    metadata:
      labels: {app.kubernetes.io/name: wood-setup}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: setup
          image: wood-monitor
          command: [sleep, infinity]
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {memory: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/wood-monitor}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: wood-monitor}
        - name: scratch
          emptyDir: {}
