# Eight GPUs. Builds get a quarter of them when every share has work. What one share leaves unused
# goes to the other.
allowJobDeletion: true
secrets: [azure-devops, service-bus]
triggerAuthentication:
  secretNames: []  # If you set `enabled` here, list the Secrets that the server may read.
config:
  connections:
    builds:
      organizationURL: https://dev.azure.com/acme
      personalAccessTokenFile: /secrets/azure-devops/token
      namespaces: [ci]
    inference:
      connectionStringFile: /secrets/service-bus/connection
      namespaces: [ml]
  budgets:
    gpus:
      resources: {nvidia.com/gpu: 8}
      shares:
        builds: {namespaces: [ci]}
        ml: {weight: 3, namespaces: [ml]}
  priorityClasses:
    live: {base: 125, namespaces: [ml]}
    # After three hours without a Job, the priority of batch (130) is above that of live (125).
    batch: {base: 100, step: 10, everySeconds: 3600, max: 130}
  backoff:
    podsReadyTimeoutSeconds: 600
