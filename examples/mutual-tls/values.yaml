# cert-manager makes the server's certificate, and one for KEDA in KEDA's namespace.
tls:
  enabled: true
  mutual: true
  certManager:
    enabled: true
    issuerRef: {name: internal-ca, kind: ClusterIssuer}
secrets: [azure-devops]
triggerAuthentication:
  secretNames: []  # If you set `enabled` here, list the Secrets that the server may read.
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      personalAccessTokenFile: /secrets/azure-devops/token
      namespaces: [ci]
