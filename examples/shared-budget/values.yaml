# Eight GPUs. Builds get a quarter when all are busy, and any part that is unused goes to the others.
allowJobDeletion: true
secrets: [azure-devops, service-bus]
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
    # Passes live after three hours without a Job.
    batch: {base: 100, step: 10, everySeconds: 3600, max: 130}
  backoff:
    podsReadyTimeoutSeconds: 600
