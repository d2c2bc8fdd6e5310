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
      authenticationRef: {name: wood-monitor}
      metadata:
        bootstrapServers: kafka.default.svc:9092 # KEDA looks this up from its own namespace.
        consumerGroup: wood-monitor
        topic: wood.frames
        # These two must agree with the monitor's kafka_security_protocol and kafka_sasl_mechanism.
        # tls: enable
        # sasl: scram_sha512 # Or scram_sha256, or plaintext for the mechanism `plain`.
        # For OAuth or MSK it is oauthbearer, with the parameters that docs/deployment.md lists.
        offsetResetPolicy: earliest
        # One frame that waits for its report holds the committed offset back for a whole join window.
        # Keep this above what one replica scores in that time.
        lagThreshold: "20000"
---
# The monitor's own credentials. KEDA reads a Secret or key that is absent as empty.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: wood-monitor}
spec:
  secretTargetRef:
    - {parameter: username, name: wood-monitor, key: WOOD_KAFKA_USERNAME}
    - {parameter: password, name: wood-monitor, key: WOOD_KAFKA_PASSWORD}
    - {parameter: keyPassword, name: wood-monitor, key: WOOD_KAFKA_KEY_PASSWORD}
    - {parameter: ca, name: wood-kafka-tls, key: ca.crt}
    - {parameter: cert, name: wood-kafka-tls, key: tls.crt}
    - {parameter: key, name: wood-kafka-tls, key: tls.key}
