# A ScaledJob with KEDA's own trigger, to try `keda-azure-scaler migrate` on.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: agents
  namespace: ci
spec:
  maxReplicaCount: 20
  scalingStrategy:
    strategy: accurate
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: agent
            image: registry.example.com/agent-go:1.0
  triggers:
    - type: azure-pipelines
      metadata:
        # The pool that the team shares.
        poolName: linux
        organizationURL: https://dev.azure.com/acme
        demands: go,helm
      authenticationRef:
        name: azure-devops
