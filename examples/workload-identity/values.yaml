# The scaler signs in with a managed identity, so it needs no Secret.
# docs/tasks/no-personal-access-token.md has the steps in Azure.
workloadIdentity:
  enabled: true
  clientId: 00000000-0000-0000-0000-000000000000
triggerAuthentication:
  secretNames: []  # If you set `enabled` here, list the Secrets that the server may read.
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      workloadIdentity: {}
      namespaces: [ci]
