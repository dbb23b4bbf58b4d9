# Removing idle agents needs this, and a token with the scope Agent Pools: Read & manage.
allowJobDeletion: true
secrets: [azure-devops]
triggerAuthentication:
  secretNames: []  # If you set `enabled` here, list the Secrets that the server may read.
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      personalAccessTokenFile: /secrets/azure-devops/token
      namespaces: [ci]
