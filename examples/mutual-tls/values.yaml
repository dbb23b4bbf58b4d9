# cert-manager makes the server's certificate, and one for KEDA in KEDA's namespace.
tls:
  enabled: true
  mutual: true
  certManager:
    enabled: true
    issuerRef: {name: internal-ca, kind: ClusterIssuer}
secrets: [azure-devops]
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      personalAccessTokenFile: /secrets/azure-devops/token
      namespaces: [ci]
