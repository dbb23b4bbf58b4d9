"""These tests replay replies that Azure really sent to the real server and its clients.

The stand-ins could share a misunderstanding of Azure's formats with the scaler, and recorded replies
cannot. The expected names and numbers come from the recordings. The tests are skipped if the folder
of recordings is missing.
"""

from datetime import UTC, datetime

import pytest
import yaml

from tests.simulation.stand_ins.stand_in import Fault

RUNNING_AND_QUEUED = "ado-jobrequests-running-and-queued.json"
ON_PREMISES_REQUESTS = "tfs2017-jobrequests-build-and-release.json"
AGENTS_WITH_CAPABILITIES = "ado-agents-with-capabilities.json"
JSON_HEADERS = {"Content-Type": "application/json; charset=utf-8"}


def build_names(status_reply):
    return [build["name"] for build in status_reply.json()["builds"]]


@pytest.mark.parametrize(
    ("file", "scaled_job", "keys", "expected"),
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
async def test_a_trigger_counts_the_unfinished_builds_that_it_matches(
    client, pipelines, pool, recorded, file, scaled_job, keys, expected
):
    pipelines.fault = Fault(body=recorded(file), only="/jobrequests")

    assert await client.metric(client.agents(**keys), scaled_job) == expected


async def test_builds_are_found_by_the_name_or_the_id_of_their_run(
    client, pipelines, pool, recorded
):
    pipelines.fault = Fault(body=recorded(RUNNING_AND_QUEUED), only="/jobrequests")
    await client.poll(client.agents())

    by_run_name = await client.get("/status?build=20220928")
    by_id_in_url = await client.get("/status?build=673584")

    assert build_names(by_run_name) == ["Other Build CI #20220928.11", "base - main #20220928.2"]
    assert build_names(by_id_in_url) == ["base - main #20220928.2"]


async def test_finished_builds_of_an_on_premises_server_are_read(
    pools_client, pipelines, pool, recorded
):
    pipelines.fault = Fault(body=recorded(ON_PREMISES_REQUESTS), only="/jobrequests")

    builds = await pools_client.builds(pool.id)
    runs = await pools_client.assigned_builds(pool.id, finished=10)

    assert builds.waiting == ()
    assert builds.running == ()
    # Rows that cannot be read would look like no work too, so check that none was skipped.
    assert builds.skipped == 0
    assert {run.request_id: run.finish_time.replace(microsecond=0) for run in runs} == {
        2437: datetime(2019, 6, 4, 13, 32, 30, tzinfo=UTC),  # The failed build.
        2435: datetime(2019, 6, 4, 13, 28, 48, tzinfo=UTC),  # The release.
    }


async def test_offline_agents_are_listed_with_their_status(pools_client, pipelines, pool, recorded):
    pipelines.fault = Fault(body=recorded(AGENTS_WITH_CAPABILITIES), only="/agents")

    agents = await pools_client.agents(pool.id, with_builds=True)

    assert [(agent.name, agent.online, agent.enabled, agent.busy) for agent in agents] == [
        ("buildhost-1_service2", False, True, False),
        ("buildhost-1_service3", False, True, False),
    ]
    assert agents[0].status_since == datetime(2020, 8, 10, 18, 2, 59, 310_000, UTC).timestamp()


async def test_a_capability_with_a_comma_in_its_value_is_read_whole(
    pools_client, pipelines, pool, recorded
):
    body = recorded(AGENTS_WITH_CAPABILITIES)
    pipelines.fault = Fault(body=body, headers=JSON_HEADERS, only="/agents")

    capabilities = await pools_client.capabilities(pool.id, {"processor_identifier"})

    expected = {"processor_identifier": "intel64 family 6 model 85 stepping 7, genuineintel"}
    assert capabilities == {"buildhost-1_service2": expected, "buildhost-1_service3": expected}


async def test_an_agent_without_a_status_time_is_read(pools_client, pipelines, pool, recorded):
    body = recorded("ado-agents-without-status-time.json")
    pipelines.fault = Fault(body=body, headers=JSON_HEADERS, only="/agents")

    (agent,) = await pools_client.agents(pool.id, with_builds=False)
    capabilities = await pools_client.capabilities(pool.id, {"docker"})

    assert agent.name == "hosted agent"
    assert agent.online is False
    assert agent.status_since is None
    assert capabilities == {"hosted agent": {}}


async def test_a_pool_with_null_fields_is_found_by_name(pools_client, pipelines, recorded):
    body = recorded("ado-pools-by-name.json")
    pipelines.fault = Fault(body=body, headers=JSON_HEADERS, only="/pools")

    assert await pools_client.find("Hosted") == (2, "Hosted")


async def test_an_old_server_is_called_with_the_api_version_that_it_supports(
    pools_client, pipelines, pool, recorded
):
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

    pool_id_and_name = await pools_client.find("builds")
    agent = await pools_client.agent(pool.id, registered.id)

    assert pool_id_and_name == (pool.id, "builds")
    assert agent.name == "agent"
    # The stand-in's own list of routes would have led to version 7.1.
    assert ["api-version=5.1" in header for header in accept_headers] == [True, True]


async def test_a_list_of_queues_with_repeated_elements_is_read(client, bus, recorded):
    bus.fault = Fault(body=recorded("sb-list-queues.xml"))

    assert await client.metric(client.queue("getqueue.*", useRegex="true")) == 1


async def test_an_empty_subscription_counts_0(client, bus, recorded):
    bus.fault = Fault(body=recorded("sb-subscription.xml"))
    trigger = client.queue(None, topicName="dcvxqa", subscriptionName="xvazzag")

    assert await client.metric(trigger) == 0


async def test_a_missing_queue_is_not_found_although_azure_answers_200(client, bus, recorded):
    response = yaml.safe_load(recorded("sb-missing-queue.yaml"))["interactions"][0]["response"]
    bus.fault = Fault(response["status"]["code"], response["body"]["string"].encode())

    code, _ = await client.error(client.queue())

    assert code == "NOT_FOUND"


async def test_a_missing_subscription_is_reported_without_the_body_of_the_reply(
    client, bus, recorded
):
    bus.fault = Fault(404, recorded("sb-missing-subscription-404.xml"))
    trigger = client.queue(None, topicName="topic-1", subscriptionName="gone")

    code, message = await client.error(trigger)

    assert code == "NOT_FOUND"
    assert "TrackingId" not in message


async def test_a_wrong_key_is_reported_without_the_body_of_the_reply(client, bus, recorded):
    bus.fault = Fault(401, recorded("sb-unauthorized-401.xml"))

    code, message = await client.error(client.queue())

    assert code == "UNAUTHENTICATED"
    assert "refused the credential (HTTP 401)" in message
    assert "TrackingId" not in message


@pytest.mark.parametrize(
    ("pattern", "expected_notes"),
    [("cxqplc", []), ("other", ["the regular expression matches no name"])],
)
async def test_a_regex_is_matched_against_a_list_of_one_empty_subscription(
    client, bus, recorded, log, pattern, expected_notes
):
    bus.fault = Fault(body=recorded("sb-list-subscriptions.xml"))
    trigger = client.queue(None, topicName="dkoamv", subscriptionName=pattern, useRegex="true")

    metric = await client.metric(trigger)

    assert metric == 0
    # An empty list would count 0 too. The note shows whether the subscription was found.
    assert log("decision")[0].get("notes", []) == expected_notes


async def test_a_queue_that_forwards_its_messages_counts_0(client, bus, recorded):
    bus.fault = Fault(body=recorded("sb-queue-forwarding.xml"))

    assert await client.metric(client.queue("fjrui")) == 0
