# Apply this before you install the chart, in the release's namespace. Each object becomes a file
# with the same name.
apiVersion: secrets-store.csi.x-k8s.io/v1
kind: SecretProviderClass
metadata:
  name: key-vault
  namespace: keda-azure-scaler
spec:
  provider: azure
  parameters:
    keyvaultName: acme
    tenantId: 00000000-0000-0000-0000-000000000000
    # A managed identity that trusts the server's service account.
    clientID: 00000000-0000-0000-0000-000000000000
    usePodIdentity: "false"
    objects: |
      array:
        - |
          objectName: service-bus
          objectType: secret
