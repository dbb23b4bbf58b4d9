# Apply this unchanged in both clusters. Each starts the agents for about half of the builds, and
# for the other's once they have waited two minutes.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: linux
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
            image: registry.example.com/agent-linux:1.0
            resources:
              requests: {cpu: "1"}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: builds
        poolName: linux
        clusters: east, west
        takeoverSeconds: "120"
        idleTimeoutSeconds: "300"
