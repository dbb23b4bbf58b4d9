# The scaler signs in with a managed identity, so it needs no Secret.
# docs/tasks/no-personal-access-token.md has the steps in Azure.
workloadIdentity:
  enabled: true
  clientId: 00000000-0000-0000-0000-000000000000
triggerAuthentication:
  # This example reads no Secret. If you later add `enabled: true`, list those that the scaler may read.
  secretNames: []
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      workloadIdentity: {}
      namespaces: [ci]
