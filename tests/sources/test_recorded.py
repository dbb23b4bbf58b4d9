"""Replies that Azure really sent, served by the stand-ins to the real server and its clients."""

from datetime import UTC, datetime

import pytest
import yaml
from prometheus_client import CollectorRegistry

from scaler.config.access import PipelinesAccess, Secret
from scaler.sources.clients import Network
from scaler.sources.upstream import Traffic
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.simulation.stand_ins.stand_in import Fault

RUNNING_AND_QUEUED = "ado-jobrequests-running-and-queued.json"
ON_PREMISES_REQUESTS = "tfs2017-jobrequests-build-and-release.json"
AGENTS_WITH_CAPABILITIES = "ado-agents-with-capabilities.json"
JSON_HEADERS = {"Content-Type": "application/json; charset=utf-8"}


@pytest.fixture
async def pools_client(clock, pipelines):
    """The server's client for Azure Pipelines. It shows the values that a metric does not."""
    network = Network(clock, Traffic(CollectorRegistry()))
    client = network.pools(PipelinesAccess(pipelines.url, Secret(TOKENS["manage"])))
    yield client
    await client.close()


@pytest.mark.parametrize(
    ("file", "name", "keys", "expected"),
    [
        (RUNNING_AND_QUEUED, "kube-scaledjob", {}, 2),
        (RUNNING_AND_QUEUED, "kube-scaledjob", {"demands": "kubectl"}, 1),
        (RUNNING_AND_QUEUED, "dotnet", {"demands": "dotnet60,java"}, 1),
        (RUNNING_AND_QUEUED, "dotnet", {"demands": "dotnet60"}, 0),
        (RUNNING_AND_QUEUED, "dotnet", {"parent": "dotnet60-keda-template"}, 1),
        (RUNNING_AND_QUEUED, "dotnet", {"parent": "other"}, 0),
        ("ado-jobrequests-finished.json", "agents", {}, 0),
        (ON_PREMISES_REQUESTS, "agents", {}, 0),
    ],
)
async def test_job_requests(client, pipelines, pool, recorded, file, name, keys, expected):
    pipelines.fault = Fault(body=recorded(file), only="/jobrequests")
    assert await client.metric(client.agents(**keys), name) == expected


async def test_builds_are_found_by_their_pipelines_and_runs(client, pipelines, pool, recorded):
    pipelines.fault = Fault(body=recorded(RUNNING_AND_QUEUED), only="/jobrequests")
    await client.poll(client.agents())
    found = (await client.get("/status?build=20220928")).json()["builds"]
    assert [build["name"] for build in found] == [
        "Other Build CI #20220928.11",
        "base - main #20220928.2",
    ]
    by_id_in_url = (await client.get("/status?build=673584")).json()["builds"]
    assert [build["name"] for build in by_id_in_url] == ["base - main #20220928.2"]


async def test_finished_requests_of_an_on_premises_server(pools_client, pipelines, pool, recorded):
    pipelines.fault = Fault(body=recorded(ON_PREMISES_REQUESTS), only="/jobrequests")

    builds = await pools_client.builds(pool.id)
    runs = await pools_client.runs(pool.id, finished=10)

    # Rows that cannot be read would look like no work too, so check that none was skipped.
    assert (builds.waiting, builds.running, builds.skipped) == ((), (), 0)
    assert {run.request_id: run.finish_time.replace(microsecond=0) for run in runs} == {
        2437: datetime(2019, 6, 4, 13, 32, 30, tzinfo=UTC),  # The failed build.
        2435: datetime(2019, 6, 4, 13, 28, 48, tzinfo=UTC),  # The release.
    }


async def test_two_offline_agents(pools_client, pipelines, pool, recorded):
    pipelines.fault = Fault(body=recorded(AGENTS_WITH_CAPABILITIES), only="/agents")

    agents = await pools_client.agents(pool.id, with_builds=True)

    assert [(agent.name, agent.online, agent.enabled, agent.busy) for agent in agents] == [
        ("buildhost-1_service2", False, True, False),
        ("buildhost-1_service3", False, True, False),
    ]
    assert agents[0].status_since == datetime(2020, 8, 10, 18, 2, 59, 310_000, UTC).timestamp()


async def test_a_capability_with_a_comma_in_its_value(pools_client, pipelines, pool, recorded):
    body = recorded(AGENTS_WITH_CAPABILITIES)
    pipelines.fault = Fault(body=body, headers=JSON_HEADERS, only="/agents")

    capabilities = await pools_client.capabilities(pool.id, {"processor_identifier"})

    expected = {"processor_identifier": "intel64 family 6 model 85 stepping 7, genuineintel"}
    assert capabilities == {"buildhost-1_service2": expected, "buildhost-1_service3": expected}


async def test_an_agent_without_a_status_time(pools_client, pipelines, pool, recorded):
    body = recorded("ado-agents-without-status-time.json")
    pipelines.fault = Fault(body=body, headers=JSON_HEADERS, only="/agents")

    (agent,) = await pools_client.agents(pool.id, with_builds=False)
    capabilities = await pools_client.capabilities(pool.id, {"docker"})

    assert (agent.name, agent.online, agent.status_since) == ("hosted agent", False, None)
    assert capabilities == {"hosted agent": {}}


async def test_a_pool_with_null_fields_is_found_by_name(pools_client, pipelines, recorded):
    body = recorded("ado-pools-by-name.json")
    pipelines.fault = Fault(body=body, headers=JSON_HEADERS, only="/pools")

    assert await pools_client.find("Hosted") == (2, "Hosted")


async def test_a_server_with_api_versions_up_to_5_1(pools_client, pipelines, pool, recorded):
    routes = Fault(body=recorded("ado-options-api-5.json"), headers=JSON_HEADERS)
    accept_headers = []

    def answer_options_from_the_recording(request):
        if request.method == "OPTIONS":
            pipelines.fault = routes
        else:
            pipelines.fault = None
            accept_headers.append(request.headers["Accept"])

    pipelines.before_reply = answer_options_from_the_recording
    registered = pool.register("agent")

    found_pool = await pools_client.find("builds")
    found_agent = await pools_client.agent(pool.id, registered.id)

    assert found_pool == (pool.id, "builds")
    assert found_agent.name == "agent"
    # The stand-in's own list of routes would have led to version 7.1.
    assert ["api-version=5.1" in header for header in accept_headers] == [True, True]


async def test_a_list_with_repeated_elements(client, bus, recorded):
    bus.fault = Fault(body=recorded("sb-list-queues.xml"))
    assert await client.metric(client.queue("getqueue.*", useRegex="true")) == 1


async def test_an_empty_subscription(client, bus, recorded):
    bus.fault = Fault(body=recorded("sb-subscription.xml"))
    assert (
        await client.metric(client.queue(None, topicName="dcvxqa", subscriptionName="xvazzag")) == 0
    )


async def test_a_missing_queue_that_answers_200(client, bus, recorded):
    response = yaml.safe_load(recorded("sb-missing-queue.yaml"))["interactions"][0]["response"]
    bus.fault = Fault(response["status"]["code"], response["body"]["string"].encode())
    assert (await client.error(client.queue()))[0] == "NOT_FOUND"


async def test_a_missing_subscription(client, bus, recorded):
    bus.fault = Fault(404, recorded("sb-missing-subscription-404.xml"))
    code, message = await client.error(
        client.queue(None, topicName="topic-1", subscriptionName="gone")
    )
    assert (code, "TrackingId" in message) == ("NOT_FOUND", False)


async def test_a_wrong_key(client, bus, recorded):
    bus.fault = Fault(401, recorded("sb-unauthorized-401.xml"))

    code, message = await client.error(client.queue())

    assert code == "UNAUTHENTICATED"
    assert "refused the credential (HTTP 401)" in message
    assert "TrackingId" not in message


@pytest.mark.parametrize(
    ("pattern", "expected_notes"),
    [("cxqplc", []), ("other", ["the regular expression matches no name"])],
)
async def test_a_list_of_one_empty_subscription(
    client, bus, recorded, log, pattern, expected_notes
):
    bus.fault = Fault(body=recorded("sb-list-subscriptions.xml"))
    trigger = client.queue(None, topicName="dkoamv", subscriptionName=pattern, useRegex="true")

    metric = await client.metric(trigger)

    assert metric == 0
    # An empty list would count 0 too. The note shows whether the subscription was found.
    assert log("decision")[0].get("notes", []) == expected_notes


async def test_a_queue_that_forwards_its_messages(client, bus, recorded):
    bus.fault = Fault(body=recorded("sb-queue-forwarding.xml"))

    assert await client.metric(client.queue("fjrui")) == 0
