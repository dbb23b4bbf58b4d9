# Removing idle agents needs this, and a token with the scope Agent Pools: Read & manage.
allowJobDeletion: true
secrets: [azure-devops]
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      personalAccessTokenFile: /secrets/azure-devops/token
      namespaces: [ci]
