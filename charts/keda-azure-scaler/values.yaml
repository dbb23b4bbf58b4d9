image:
  # Build the image from the project's Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:0123…, to pin the image. It is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Labels for every object and for the pods. They never enter a selector, so an upgrade may change them.
# They cannot replace the chart's own labels.
commonLabels: {}

serviceAccount:
  # The name of the service account that the chart creates. The Deployment's name if empty. It is part
  # of the subject of a federated credential.
  name: ""

# Only the leader answers KEDA. With 2 replicas, a standby takes over and a disruption budget is added.
replicaCount: 1

# The namespaces to watch, each with a Role. Empty means all, with a ClusterRole.
namespaces: []
# This cluster's name in the trigger key `clusters`.
clusterName: ""
# Lets the server delete idle and stuck Jobs, and grants it that right.
allowJobDeletion: false
# How long a reading from Azure is shared, and how long the last one serves while Azure fails.
refreshSeconds: 1
maxStaleSeconds: 30
# debug, info, warning or error.
logLevel: info

# The config file: connections, allowedHosts, budgets, priorityClasses, backoff, organizations and
# startDeadlineSeconds. Write `backoff: {}` for its defaults, as Helm drops a null.
# A change restarts the pods.
config: {}
# Secrets of the release's namespace for `config` to use. Each appears under /secrets/NAME/.
secrets: []
# More volumes for the pod and mounts for its container, such as a Key Vault's secrets from the Secrets
# Store CSI driver. The names config, tls and secret-NUMBER are taken.
extraVolumes: []
extraVolumeMounts: []

triggerAuthentication:
  # Resolves the triggers' authenticationRef. This grants `get` on Secrets and ConfigMaps in the
  # watched namespaces.
  enabled: false
  # With `namespaces` set: also read ClusterTriggerAuthentications, and the Secrets and ConfigMaps in
  # KEDA's namespace.
  clusterWide: false
  # The only Secrets that the server may read, in any of those namespaces. An empty list means none.
  # If this is not set, the server may read every Secret there.
  # secretNames: [azure-devops]

workloadIdentity:
  # Has Azure's webhook give the pods a federated token.
  enabled: false
  # The identity to use where a connection or a TriggerAuthentication names none. A change restarts
  # the pods.
  clientId: ""
  tenantId: ""

keda:
  # Where KEDA's operator runs, and its pods' labels (if empty, app: keda-operator).
  namespace: keda
  podLabels: {}

tls:
  # Serves gRPC with the tls.crt and tls.key of a Secret.
  enabled: false
  # NAME-tls if empty.
  secretName: ""
  # Admits only clients with a certificate from the certificate authority in the Secret's ca.crt.
  mutual: false
  certManager:
    # Has cert-manager fill that Secret. With `mutual`, it also makes NAME-client-tls for KEDA.
    enabled: false
    # For example {name: internal-ca, kind: ClusterIssuer}. It must be an issuer that fills ca.crt.
    issuerRef: {}
    # How long KEDA's certificate lasts. KEDA picks up a renewed one only when its operator restarts.
    clientDuration: 87600h

networkPolicy:
  # Lets only KEDA's operator reach gRPC. The port believes whatever name a caller gives.
  enabled: true
  # NetworkPolicy peers that may reach the HTTP port, whose /metrics names every ScaledJob.
  # Empty means any pod.
  httpFrom: []

# Networks that may read /status, such as 10.244.0.0/16. It shows the pipelines, runs and demands of
# every project. If empty, only kubectl exec and kubectl port-forward reach it.
statusFrom: []

monitoring:
  # Objects for the Prometheus operator, and the labels that your Prometheus selects them by.
  serviceMonitor: false
  alerts: false
  labels: {}
  # How long a build may wait before an alert.
  buildWaitSeconds: 900
  # How long a Service Bus backlog may go without shrinking. The alert fires 5 minutes later. A locked
  # message counts too, so set this above the time that a worker needs for one message.
  backlogSeconds: 900
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false

resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 512Mi

# For example HTTPS_PROXY, or SSL_CERT_FILE for the certificate authority of an on-premises server.
# Requests to the cluster's API server never go through the proxy.
env: []
# ConfigMaps and Secrets with more variables, as in a container's envFrom.
envFrom: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
# Beside kubernetes.io/os: linux.
nodeSelector: {}
tolerations: []
# If empty, a single replica prefers the node of KEDA's operator, so that the two are lost together.
affinity: {}
# Set runAsUser and runAsGroup to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
