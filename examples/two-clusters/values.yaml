# In the other cluster: --set clusterName=west
clusterName: east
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
