# KEDA uses these three parameters itself, to call the scaler.
apiVersion: keda.sh/v1alpha1
kind: ClusterTriggerAuthentication
metadata:
  name: keda-azure-scaler
spec:
  secretTargetRef:
    - {parameter: caCert, name: keda-azure-scaler-client-tls, key: ca.crt}
    - {parameter: tlsClientCert, name: keda-azure-scaler-client-tls, key: tls.crt}
    - {parameter: tlsClientKey, name: keda-azure-scaler-client-tls, key: tls.key}
---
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
      authenticationRef:
        name: keda-azure-scaler
        kind: ClusterTriggerAuthentication
