"""What users have written against a release keeps working. Add to these lists, and never remove."""

import dataclasses
import inspect
import re
import sys

import pytest
import yaml

import matchers
from scaler.api.stubs import externalscaler_pb2 as pb
from scaler.api.stubs import externalscaler_pb2_grpc as pb_grpc
from scaler.cli.main import main
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from tests.support.commands import ROOT, run

FLAGS = {
    "serve": """--listen --http-listen --config --refresh-seconds --max-stale-seconds --tls-cert
        --tls-key --tls-client-ca --log-level --kubeconfig --alone --namespaces --cluster-name
        --allow-job-deletion --trigger-authentication --keda-namespace --state-name
        --state-namespace --pod-name""",
    "demo": "--stay",
    "explain": "--url --json --watch",
    "check": "--live",
    "migrate": "-i --in-place --scaler-address",
}


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = capsys.readouterr().out.partition("options:")[2]
    assert set(FLAGS[command].split()) <= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", options))


async def test_the_package_runs_as_a_module():
    assert re.fullmatch(r"\d+\.\d+\S*\n", await run(sys.executable, "-m", "scaler", "--version"))


BOTH = """scalerAddress=a:1 enableTLS=true unsafeSsl=false tlsCertFile=a caCert=a tlsClientCert=a
    tlsClientKey=a warmStrategy=absorb minReplicaCount=1 warmJobs=1 startupSeconds=5 connectionRef=a
    share=a/b priorityClass=a"""
TRIGGERS = [
    """queueName=a connectionFromEnv=A messageCount=2 activationMessageCount=1 useRegex=true
    operation=max namespace=a cloud=Private endpointSuffix=a.example receiveMode=receiveAndDelete""",
    "topicName=a subscriptionName=b cloud=AzurePublicCloud receiveMode=peekLock operation=avg",
    """poolName=a organizationURL=https://dev.azure.com/a personalAccessTokenFromEnv=A
    targetPipelinesQueueLength=2 activationTargetPipelinesQueueLength=1 demands=a capabilities=b
    demandsMatch=exact requireAllDemands=true cost=1 agentNamePattern=a.* idleTimeoutSeconds=1""",
    """poolID=1 organizationURLFromEnv=A parent=a requireAllDemandsAndIgnoreOthers=true clusters=a,b
    takeoverSeconds=1 jobsToFetch=1 fetchUnfinishedJobsOnly=true scaleOnInFlight=true
    caseInsensitiveDemandsProcessing=true""",
]


@pytest.mark.parametrize("keys", TRIGGERS, ids=lambda keys: keys.partition("=")[0])
def test_trigger_keys(keys):
    metadata = dict(pair.split("=") for pair in f"{BOTH} {keys}".split())
    assert parse_trigger(metadata, resolved=False).keys == metadata.keys()


CONFIG = """
connections:
  token: {organizationURL: "https://dev.azure.com/a", personalAccessTokenFile: /a, namespaces: [ci]}
  key: {connectionStringFile: /a, namespaces: ["*"]}
  identity:
    serviceBusNamespace: a
    workloadIdentity: {clientId: a, tenantId: b}
    namespaces: [ci]
allowedHosts: ["*.example"]
budgets:
  root:
    resources: {cpu: 4, jobs: 2}
    namespaces: [ci]
    shares: {a: {weight: 2, max: {cpu: 1}, namespaces: [ci], shares: {b: {}}}}
priorityClasses:
  low: {base: 1, step: 1, everySeconds: 1, max: 2, namespaces: [ci]}
backoff:
  podsReadyTimeoutSeconds: 1
  baseSeconds: 1
  maxSeconds: 2
  limitCount: 1
  requeuingTimestamp: Creation
"""


def test_config_keys():
    """An unknown key is an error, so parsing shows that each is known."""
    config = parse_config(yaml.load(CONFIG, yaml.BaseLoader))
    named = [("connectionRef", name) for name in ("token", "key", "identity")]
    named += [("share", "root/a/b"), ("priorityClass", "low")]
    assert [config.refusal(key, name, "ci") for key, name in named] == [None] * 5


VALUES = """image.repository image.tag image.pullPolicy imagePullSecrets replicaCount namespaces
    clusterName allowJobDeletion refreshSeconds maxStaleSeconds logLevel config secrets
    triggerAuthentication.enabled triggerAuthentication.clusterWide workloadIdentity.enabled
    workloadIdentity.clientId workloadIdentity.tenantId keda.namespace keda.podLabels tls.enabled
    tls.secretName tls.mutual tls.certManager.enabled tls.certManager.issuerRef networkPolicy.enabled
    networkPolicy.httpFrom monitoring.serviceMonitor monitoring.alerts monitoring.labels
    monitoring.buildWaitSeconds monitoring.dashboard resources env podAnnotations podLabels
    priorityClassName nodeSelector tolerations affinity podSecurityContext"""


@pytest.mark.parametrize("path", VALUES.split())
def test_chart_values(path):
    chart = ROOT / "charts/keda-azure-scaler"
    values = yaml.safe_load((chart / "values.yaml").read_text())
    for step in path.split("."):
        assert step in values
        values = values[step]
    templates = "".join(file.read_text() for file in (chart / "templates").iterdir())
    assert re.search(rf"[.\"]{step}\b", templates)


def test_grpc():
    service = pb.DESCRIPTOR.services_by_name["ExternalScaler"]
    assert service.full_name == "externalscaler.ExternalScaler"
    for method in ("IsActive", "StreamIsActive", "GetMetricSpec", "GetMetrics", "StreamMetricSpec"):
        assert method in service.methods_by_name
        assert hasattr(pb_grpc.ExternalScalerServicer, method)


MATCHERS = {
    "Capability": "name value",
    "Capability.covers": "self other",
    "Capability.satisfies": "self demand",
    "Demand": "name operator value",
    "EntryError": "entry",
    "Matcher": "mode demands capabilities parent",
    "Matcher.could_match_running": "self job",
    "Matcher.fit": "self job",
    "Matcher.refusal": "self job",
    "Matcher.unmet": "self job",
    "MatcherIndex": "matchers",
    "MatcherIndex.fits": "self job",
    "Needs": "demands agents any_agent",
    "parse_capabilities": "entries",
    "parse_demands": "lines",
}


@pytest.mark.parametrize("name", MATCHERS)
def test_matchers_takes_the_same_arguments_and_needs_no_more(name):
    found, released = matchers, MATCHERS[name].split()
    for step in name.split("."):
        found = getattr(found, step)
    parameters = list(inspect.signature(found).parameters.values())
    assert [parameter.name for parameter in parameters[: len(released)]] == released
    assert all(added.default is not added.empty for added in parameters[len(released) :])


def test_the_values_of_matchers():
    assert {"subset", "all", "exact", "parent", "any"} <= set(matchers.Mode)
    assert [matchers.Fit[name] for name in ("NONE", "GUESS", "KNOWN")] == [0, 1, 2]
    go = dataclasses.replace(matchers.Matcher(), demands=matchers.parse_capabilities(["Go=1"]))
    assert go.has == {"go": [("go", "1")]}
