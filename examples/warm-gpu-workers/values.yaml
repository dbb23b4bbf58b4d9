# The server holds the key, so it never crosses gRPC. Only the namespace ml may use it.
secrets: [service-bus]
triggerAuthentication:
  secretNames: []  # If you set `enabled` here, list the Secrets that the server may read.
config:
  connections:
    inference:
      connectionStringFile: /secrets/service-bus/connection
      namespaces: [ml]
