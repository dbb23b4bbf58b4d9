# In the other cluster: --set clusterName=west
clusterName: east
allowJobDeletion: true
secrets: [azure-devops]
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      personalAccessTokenFile: /secrets/azure-devops/token
      namespaces: [ci]
