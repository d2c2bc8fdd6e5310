apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [storage.yaml, setup.yaml, monitor.yaml, capture.yaml, retrain.yaml, scaling.yaml]
images:
  - {name: wood-monitor, newName: wood-monitor, newTag: cuda} # Name your own copy of the image.
configMapGenerator:
  - name: wood-monitor
    literals:
      # scaling.yaml names the brokers, the group and the frames topic too.
      - WOOD_KAFKA=kafka.default.svc:9092
      - WOOD_REDIS=redis://redis.default.svc:6379
      - WOOD_DEVICE=cuda
      - WOOD_NEW_TOPIC_PARTITIONS=12
