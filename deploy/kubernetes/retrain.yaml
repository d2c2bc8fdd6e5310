apiVersion: batch/v1
kind: CronJob
metadata: {name: wood-retrain}
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 43200
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: retrain
              image: wood-monitor
              # A refusal (3) and too little new data (4) are no failure of the job.
              command: [sh, -c, '"$@"; status=$?; case $status in 3|4) exit 0;; esac; exit $status', sh]
              args: [wood-trainer, retrain, --registry, /var/lib/wood-monitor/registry]
              envFrom:
                - configMapRef: {name: wood-monitor}
                - secretRef: {name: wood-monitor, optional: true}
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {memory: 10Gi, nvidia.com/gpu: 1}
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
