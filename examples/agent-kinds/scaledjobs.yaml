# Three kinds of agent in one pool. Each build starts the cheapest kind that can run it.
# Each image registers an agent under its pod's name, runs it with --once, and then removes it.
#
# Builds that demand nothing, or only npm. One agent is always ready.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: plain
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
            image: registry.example.com/agent-plain:1.0
            resources:
              requests: {cpu: "1"}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: builds
        poolName: linux
        capabilities: npm
        warmJobs: "1"
        idleTimeoutSeconds: "300"
---
# Java builds, and other builds while the ScaledJob plain is at its maximum.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: java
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
            image: registry.example.com/agent-java:1.0
            resources:
              requests: {cpu: "2"}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: builds
        poolName: linux
        demands: java -equals 21, maven
        capabilities: npm
        idleTimeoutSeconds: "300"
---
# Started only for builds that demand gpu.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: gpu
  namespace: ci
spec:
  pollingInterval: 5
  maxReplicaCount: 4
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
        capabilities: npm, python
        idleTimeoutSeconds: "60"
