apiVersion: apps/v1
kind: Deployment
metadata: {name: wood-monitor}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: wood-monitor}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # There may be no spare GPU.
  template:
    metadata:
      labels: {app.kubernetes.io/name: wood-monitor}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9108"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: monitor
          image: wood-monitor
          command: [wood-monitor, run, --model, /var/lib/wood-monitor/registry, --http-port, "9108"]
          env:
            - name: WOOD_REPLICA_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          envFrom:
            - configMapRef: {name: wood-monitor}
            - secretRef: {name: wood-monitor, optional: true}
          ports:
            - {name: http, containerPort: 9108}
          # The first start downloads the backbone.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "4", memory: 6Gi}
            limits: {memory: 24Gi, nvidia.com/gpu: 1} # Each further process needs about 5Gi.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/wood-monitor}
            - {name: scratch, mountPath: /tmp}
            - {name: kafka-tls, mountPath: /etc/wood-kafka-tls, readOnly: true}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: wood-monitor}
        - name: scratch
          emptyDir: {}
        - name: kafka-tls
          secret: {secretName: wood-kafka-tls, optional: true}
