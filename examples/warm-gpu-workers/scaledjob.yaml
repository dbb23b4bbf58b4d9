# Two workers keep their model loaded. They take the first two messages, and only a third message
# starts a third GPU Job. Each worker handles one message and exits.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: inference
  namespace: ml
spec:
  pollingInterval: 5
  minReplicaCount: 2
  maxReplicaCount: 8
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
        queueName: requests
        messageCount: "1"
        warmStrategy: absorb
        startupSeconds: "90"
