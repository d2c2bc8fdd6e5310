# Reads the cameras that WOOD_CAMERAS lists, in the Secret wood-monitor. It is off until you scale it to 1.
apiVersion: apps/v1
kind: Deployment
metadata: {name: wood-capture}
spec:
  replicas: 0
  selector:
    matchLabels: {app.kubernetes.io/name: wood-capture}
  strategy: {type: Recreate} # Two would each send every frame.
  template:
    metadata:
      labels: {app.kubernetes.io/name: wood-capture}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: capture
          image: wood-monitor
          command: [wood-monitor, capture]
          envFrom:
            - configMapRef: {name: wood-monitor}
            - secretRef: {name: wood-monitor}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kafka-tls, mountPath: /etc/wood-kafka-tls, readOnly: true}
      volumes:
        - name: kafka-tls
          secret: {secretName: wood-kafka-tls, optional: true}
