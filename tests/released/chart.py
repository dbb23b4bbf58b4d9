"""The released values of the chart and the names of its alerts, for `tests/e2e/test_released.py`."""

from typing import NamedTuple


class Value(NamedTuple):
    example: object
    effect: str
    """A text that the rendered objects, as JSON, contain with the example and lack without it."""
    needs: dict = {}
    """Other values without which this one does nothing."""


TLS = {"tls.enabled": True}
ISSUER = TLS | {"tls.certManager.issuerRef": {"name": "a", "kind": "ClusterIssuer"}}
CERT_MANAGER = ISSUER | {"tls.certManager.enabled": True}
IDENTITY = {"workloadIdentity.enabled": True}
MONITOR = {"monitoring.serviceMonitor": True}

VALUES = {
    "image.repository": Value("mine", '"mine:'),
    "image.tag": Value("mine", ':mine"'),
    "image.pullPolicy": Value("Never", '"imagePullPolicy": "Never"'),
    "imagePullSecrets": Value([{"name": "mine"}], '"imagePullSecrets": [{"name": "mine"}]'),
    "replicaCount": Value(2, '"replicas": 2'),
    "namespaces": Value(["ci", "ml"], "--namespaces=ci,ml"),
    "clusterName": Value("east", "--cluster-name=east"),
    "allowJobDeletion": Value(True, "--allow-job-deletion"),
    "refreshSeconds": Value(2.5, "--refresh-seconds=2.5"),
    "maxStaleSeconds": Value(45, "--max-stale-seconds=45"),
    "logLevel": Value("warning", "--log-level=warning"),
    "config.connections": Value({"mine": {}}, "connections:"),
    "config.allowedHosts": Value(["mine"], "allowedHosts:"),
    "config.budgets": Value({"mine": {}}, "budgets:"),
    "config.priorityClasses": Value({"mine": {}}, "priorityClasses:"),
    "config.backoff": Value({}, "backoff:"),
    "config.organizations": Value({"mine": {}}, "organizations:"),
    "secrets": Value(["mine"], '"/secrets/mine"'),
    "triggerAuthentication.enabled": Value(True, "--trigger-authentication"),
    "triggerAuthentication.clusterWide": Value(
        True,
        "clustertriggerauthentications",
        {"triggerAuthentication.enabled": True, "namespaces": ["ci"]},
    ),
    "workloadIdentity.enabled": Value(True, '"azure.workload.identity/use": "true"'),
    "workloadIdentity.clientId": Value("mine", '/client-id": "mine"', IDENTITY),
    "workloadIdentity.tenantId": Value("mine", '/tenant-id": "mine"', IDENTITY),
    "keda.namespace": Value("mine", '"kubernetes.io/metadata.name": "mine"'),
    "keda.podLabels": Value({"app": "mine"}, '"podSelector": {"matchLabels": {"app": "mine"}}'),
    "tls.enabled": Value(True, '"secretName": "keda-azure-scaler-tls"'),
    "tls.secretName": Value("mine", '"secretName": "mine"', TLS),
    "tls.mutual": Value(True, '"secretName": "keda-azure-scaler-client-tls"', CERT_MANAGER),
    "tls.certManager.enabled": Value(True, '"kind": "Certificate"', ISSUER),
    "tls.certManager.issuerRef": Value(
        {"name": "mine", "kind": "Issuer", "group": "cert-manager.io"},
        '"name": "mine"',
        CERT_MANAGER,
    ),
    "tls.certManager.clientDuration": Value(
        "720h", '"duration": "720h"', CERT_MANAGER | {"tls.mutual": True}
    ),
    "networkPolicy.enabled": Value(True, '"NetworkPolicy"', {"networkPolicy.enabled": False}),
    "networkPolicy.httpFrom": Value([{"ipBlock": {"cidr": "192.0.2.0/24"}}], "192.0.2.0/24"),
    "monitoring.serviceMonitor": Value(True, '"kind": "ServiceMonitor"'),
    "monitoring.alerts": Value(True, '"kind": "PrometheusRule"', MONITOR),
    "monitoring.labels": Value({"release": "mine"}, '"release": "mine"', MONITOR),
    "monitoring.buildWaitSeconds": Value(1234, "> 1234", MONITOR | {"monitoring.alerts": True}),
    "monitoring.dashboard": Value(True, '"grafana_dashboard": "1"'),
    "resources": Value({"requests": {"cpu": "123m"}}, '"cpu": "123m"'),
    "env": Value([{"name": "MINE", "value": "1"}], '"name": "MINE"'),
    "podAnnotations": Value({"team": "mine"}, '"team": "mine"'),
    "podLabels": Value({"team": "mine"}, '"team": "mine"'),
    "priorityClassName": Value("mine", '"priorityClassName": "mine"'),
    "nodeSelector": Value({"pool": "mine"}, '"pool": "mine"'),
    "tolerations": Value([{"key": "mine"}], '"tolerations": [{"key": "mine"}]'),
    "affinity": Value({"nodeAffinity": {}}, '"nodeAffinity"'),
    "podSecurityContext": Value({"runAsUser": 1234}, '"runAsUser": 1234'),
}

ALERT_SEVERITIES = {
    "KedaAzureScalerDown": "critical",
    "KedaAzureScalerNotPolled": "critical",
    "KedaAzureScalerTriggerFailing": "critical",
    "KedaAzureScalerBuildWaiting": "warning",
    "KedaAzureScalerBuildUnmatched": "warning",
    "KedaAzureScalerJobsNotStarting": "warning",
    "KedaAzureScalerAgentsNotRegistering": "warning",
    "KedaAzureScalerBuildLost": "warning",
    "KedaAzureScalerThrottled": "warning",
    "KedaAzureScalerStateProblem": "warning",
    "KedaAzureScalerNamespaceProblem": "critical",
    "KedaAzureScalerClientCertificateEnding": "critical",
}


def nested(values):
    """Turn `{"tls.enabled": True}` into `{"tls": {"enabled": True}}`, beside the required image."""
    tree = {"image": {"repository": "scaler"}}
    for path, value in values.items():
        *parents, name = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree
