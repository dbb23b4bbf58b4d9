"""The keys that users have written in triggers and in the config file, and what they mean.

A server without a cluster answers each call from the stand-ins alone, so a metric shows the effect
of a key. The keys that need a cluster are only shown to be known here.
"""

import json
from pathlib import Path

import pytest

from tests.released.process import serving
from tests.rig.site import TOKENS, Entity
from tests.support.client import Client


def keys_of(text):
    return dict(pair.split("=", 1) for pair in text.split())


# The queue `orders` has 12 messages, `orders-late` has 3, and the subscription has 7.
SERVICE_BUS_METRICS = {
    "queueName=orders": 3,
    "queueName=orders messageCount=4": 3,
    "queueName=orders messageCount=2": 6,
    "queueName=orders messageCount=1 activationMessageCount=11 warmJobs=1": 13,
    "queueName=orders messageCount=1 activationMessageCount=12 warmJobs=1": 1,
    "topicName=news subscriptionName=mail messageCount=1": 7,
    "queueName=orders.* useRegex=true messageCount=1": 15,
    "queueName=orders.* useRegex=true messageCount=1 operation=sum": 15,
    "queueName=orders.* useRegex=true messageCount=1 operation=max": 12,
    "queueName=orders.* useRegex=true messageCount=1 operation=avg": 7,
}


@pytest.mark.slow
async def test_the_keys_of_service_bus_give_the_same_metrics(client, bus):
    bus.queues["orders"] = Entity(waiting=12)
    bus.queues["orders-late"] = Entity(waiting=3)
    bus.topics["news"] = {"mail": Entity(waiting=7)}
    credential = {"connectionFromEnv": bus.connection_string()}
    metrics = {
        keys: await client.metric(credential | keys_of(keys)) for keys in SERVICE_BUS_METRICS
    }
    assert metrics == SERVICE_BUS_METRICS


# Four builds wait. They demand nothing; go; go and helm; and go, helm and zip.
PIPELINES_METRICS = {
    "": 4,
    "poolName= poolID=1": 4,
    "targetPipelinesQueueLength=2": 2,
    "activationTargetPipelinesQueueLength=3 warmJobs=1": 5,
    "activationTargetPipelinesQueueLength=4 warmJobs=1": 1,
    "demands=go,helm": 3,
    "demands=go,helm demandsMatch=subset": 3,
    "demands=go,helm demandsMatch=all": 2,
    "demands=go,helm demandsMatch=exact": 1,
    "demands=go,helm demandsMatch=exact capabilities=zip": 2,
    "demands=go,helm requireAllDemands=true": 1,
    "demands=go,helm requireAllDemandsAndIgnoreOthers=true": 2,
    "parent=go-template": 2,
    "warmJobs=2": 6,
    "warmJobs=2 warmStrategy=buffer": 6,
    "warmJobs=2 warmStrategy=absorb": 4,
    "minReplicaCount=3 warmStrategy=absorb": 1,
}


@pytest.mark.slow
async def test_the_keys_of_azure_pipelines_give_the_same_metrics(client, pool):
    pool.register("go-template", {"go": ""}, online=False)
    for demands in ("", "go", "go helm", "go helm zip"):
        pool.queue(*demands.split())
    metrics = {
        keys: await client.metric(client.agents(**keys_of(keys))) for keys in PIPELINES_METRICS
    }
    assert metrics == PIPELINES_METRICS

    always = client.agents(warmSchedule="Mon-Sun 00:00-24:00 = 3", timeZone="Europe/Berlin")
    assert await client.metric(always) == 4 + 3


BOTH_SOURCES = """scalerAddress=scaler:9090 enableTLS=true unsafeSsl=false tlsCertFile=a caCert=a
    tlsClientCert=a tlsClientKey=a warmStrategy=absorb minReplicaCount=1 warmJobs=1 timeZone=UTC
    startupSeconds=5 share=root/dev priorityClass=low cost=1 triggerLabel=a"""
TRIGGERS = [
    """queueName=orders.* connectionFromEnv={connection} messageCount=2 activationMessageCount=1
    useRegex=true operation=max receiveMode=receiveAndDelete""",
    """topicName=news subscriptionName=mail connectionRef=key sessionCount=1 receiveMode=peekLock
    cloud=AzurePublicCloud""",
    "queueName=orders connectionRef=key namespace=shop cloud=Private endpointSuffix=localhost",
    """poolName=builds organizationURL={url} personalAccessTokenFromEnv=a demands=a capabilities=b
    targetPipelinesQueueLength=2 activationTargetPipelinesQueueLength=1 demandsMatch=exact
    requireAllDemands=true agentNamePattern=a.* idleTimeoutSeconds=1 agentTimeoutSeconds=1
    targetWaitSeconds=1 maxWarmJobs=1 manageAgents=true""",
    """poolID=1 organizationURLFromEnv={url} connectionRef=token parent=a clusters=east,west
    takeoverSeconds=1 requireAllDemandsAndIgnoreOthers=true jobsToFetch=1 scaleOnInFlight=true
    fetchUnfinishedJobsOnly=true caseInsensitiveDemandsProcessing=true""",
]


@pytest.fixture
async def client_with_config(tmp_path, bus, pipelines):
    """Calls a server whose connections lead to the stand-ins, and which may reach nothing else."""
    (tmp_path / "token").write_text(TOKENS["read"])
    (tmp_path / "key").write_text(bus.connection_string())
    config = {
        "connections": {
            "token": {
                "organizationURL": pipelines.url,
                "personalAccessTokenFile": str(tmp_path / "token"),
                "namespaces": ["ci"],
            },
            "key": {"connectionStringFile": str(tmp_path / "key"), "namespaces": ["*"]},
        },
        "allowedHosts": ["127.0.0.1"],
        "budgets": {"root": {"resources": {"jobs": 1}, "shares": {"dev": {}}}},
        "priorityClasses": {"low": {}},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    async with serving(tmp_path, {"alone": "true", "config": tmp_path / "config.yaml"}) as server:
        client = Client(server, bus, pipelines)
        async with client.channel:
            yield client


@pytest.mark.slow
async def test_every_trigger_key_is_known(client_with_config, bus, pipelines):
    """The server lists the unknown keys of a valid trigger, so it must list only the made-up one."""
    client = client_with_config
    for trigger in TRIGGERS:
        text = trigger.format(connection=bus.connection_string(), url=pipelines.url)
        metadata = keys_of(f"{BOTH_SOURCES} {text} colour=red")
        metadata["warmSchedule"] = "Mon-Fri 08:00-18:00 = 4; Sat,Sun 22:00-02:00 = 1"
        # The call itself fails, as `share` needs a cluster.
        code, message = await client.error(metadata)
        assert code == "FAILED_PRECONDITION", message
    unknown = [line["keys"] for line in client.server.log("ignoring unknown keys")]
    assert unknown == [["colour"]] * len(TRIGGERS)


@pytest.mark.slow
async def test_connections_and_allowed_hosts_keep_their_meaning(client_with_config, bus, pool):
    client = client_with_config
    pool.queue()
    bus.queues["orders"] = Entity(waiting=10)
    agents = {"poolName": "builds", "connectionRef": "token"}
    assert await client.metric(agents) == 1
    assert await client.metric({"queueName": "orders", "connectionRef": "key"}, namespace="ml") == 2

    # The connection `token` is only for the namespace `ci`, and `localhost` is not an allowed host.
    by_name = client.pipelines.url.replace("127.0.0.1", "localhost")
    client.pipelines.requests.clear()
    await client.error(agents, namespace="ml")
    await client.error(client.agents(organizationURL=by_name))
    assert not client.pipelines.requests


CONFIG = """
connections:
  token:
    organizationURL: https://dev.azure.com/acme
    personalAccessTokenFile: /secrets/azure-devops/token
    namespaces: [ci]
  pipelines-identity:
    organizationURL: https://acme.visualstudio.com
    workloadIdentity: {}
    namespaces: [ci]
  key: {connectionStringFile: /secrets/bus/key, namespaces: ["*"]}
  bus-identity:
    serviceBusNamespace: shop
    workloadIdentity: {clientId: a, tenantId: b}
    namespaces: [ci]
allowedHosts: [dev.azure.com, "tfs.example:8443", "*.servicebus.windows.net"]
budgets:
  root:
    resources: {cpu: "12", memory: 8Gi, nvidia.com/gpu: 2, jobs: 20}
    namespaces: [ci]
    shares:
      dev: {weight: 2, max: {cpu: "2"}, namespaces: [ci], shares: {big: {}}}
priorityClasses:
  low: {base: 100, step: 10, everySeconds: 3600, max: 130, namespaces: [ci]}
backoff:
  podsReadyTimeoutSeconds: 900
  baseSeconds: 10
  maxSeconds: 600
  limitCount: 5
  requeuingTimestamp: Creation
organizations:
  https://dev.azure.com/acme: {parallelJobs: 25, startAhead: 2}
"""


@pytest.mark.parametrize("timestamp", ["Creation", "Eviction"])
def test_every_config_key_is_known(command, timestamp):
    """`check` reads the file and calls nobody. It refuses an unknown key, as the last step shows."""
    config = Path("config.yaml")
    config.write_text(CONFIG.replace("Creation", timestamp))
    command("check", config, expect=0)

    config.write_text(CONFIG.replace("limitCount", "colour"))
    assert "colour" in command("check", config, expect=1)
