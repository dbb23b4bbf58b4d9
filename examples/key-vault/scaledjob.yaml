# The trigger names only the connection. The workers need a credential of their own to receive messages.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: orders
  namespace: shop
spec:
  pollingInterval: 5
  maxReplicaCount: 10
  rollout:
    strategy: gradual
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: worker
            image: registry.example.com/order-worker:1.0
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: orders
        queueName: orders
        messageCount: "1"
