apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: gpu
  namespace: ci
spec:
  pollingInterval: 5
  maxReplicaCount: 20
  rollout:
    strategy: gradual
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: agent
            image: registry.example.com/agent-gpu:1.0
            resources:
              limits: {nvidia.com/gpu: 1}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: builds
        poolName: linux
        demands: gpu
        demandsMatch: exact
        share: gpus/builds
        idleTimeoutSeconds: "60"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: live
  namespace: ml
spec:
  pollingInterval: 5
  maxReplicaCount: 20
  rollout:
    strategy: gradual
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: worker
            image: registry.example.com/inference-worker:1.0
            resources:
              limits: {nvidia.com/gpu: 1}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: inference
        queueName: live
        messageCount: "1"
        share: gpus/ml
        priorityClass: live
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: batch
  namespace: ml
spec:
  pollingInterval: 5
  maxReplicaCount: 20
  rollout:
    strategy: gradual
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: worker
            image: registry.example.com/inference-worker:1.0
            resources:
              limits: {nvidia.com/gpu: 1}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: inference
        queueName: batch
        messageCount: "1"
        share: gpus/ml
        priorityClass: batch
