# The server holds the key, so it never crosses gRPC. Only the namespace ml may use it.
secrets: [service-bus]
config:
  connections:
    inference:
      connectionStringFile: /secrets/service-bus/connection
      namespaces: [ml]
