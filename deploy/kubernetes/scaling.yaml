# Needs KEDA. Without it, take this file out of kustomization.yaml and set the Deployment's replicas.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: wood-monitor}
spec:
  scaleTargetRef: {name: wood-monitor}
  minReplicaCount: 1 # With none, nobody would notice a silent source.
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.default.svc:9092 # KEDA looks this up from its own namespace.
        consumerGroup: wood-monitor
        topic: wood.frames
        offsetResetPolicy: earliest
        # One frame that waits for its report holds the committed offset back for a whole join window.
        # Keep this above what one replica scores in that time.
        lagThreshold: "20000"
