import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from scaler.expiring_cache import UNUSED_SECONDS
from tests.simulation.stand_ins.stand_in import Fault


async def series(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {
        (sample.name.removeprefix("keda_azure_scaler_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


async def test_the_series_follow_the_work_and_the_traffic(client, pipelines, pool, clock):
    pool.start(pool.queue("go"), pool.register("agents-bcdfg-hjklm"))
    for demand in ("go", "go", "zip"):
        pool.queue(demand)
    await client.poll(client.agents(demands="go"))
    await clock.advance(7)
    pipelines.fault = Fault(429)
    await client.poll(client.agents(demands="go"))
    expected = {
        ("answering",): 1,
        ("jobs_wanted", "agents", "ci"): 3,
        ("items", "agents", "ci", "waiting"): 2,
        ("items", "agents", "ci", "in_progress"): 1,
        ("oldest_item_age_seconds", "agents", "ci"): 7,
        ("reading_age_seconds", "agents", "ci"): 7,
        ("unmatched_jobs", "builds"): 1,
        ("upstream_requests_total", "azure_pipelines"): 3,
        ("upstream_errors_total", "throttled", "azure_pipelines"): 1,
        ("upstream_throttled_total", "azure_pipelines"): 1,
        ("call_seconds_count", "GetMetrics"): 2,
    }
    found = await series(client)
    assert {key: found.get(key) for key in expected} == expected


async def test_a_name_stays_text_and_its_series_go_when_it_stops_calling(client, pool, clock):
    name = 'a"}\nforged 1'
    await client.poll(client.agents(), name)
    assert (await series(client))["jobs_wanted", name, "ci"] == 0
    await clock.advance(UNUSED_SECONDS + 60)
    assert not any(name in key for key in await series(client))


@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11])
async def test_one_connection_serves_head_and_get(client, version):
    url, lengths = f"http://{client.server.http_address}/metrics", []
    async with aiohttp.ClientSession(version=version, raise_for_status=True) as session:
        for method in ("HEAD", "GET", "HEAD", "GET"):
            async with session.request(method, url) as reply:
                assert reply.content_length > 1000
                lengths.append(len(await reply.read()) / reply.content_length)
    assert lengths == [0, 1, 0, 1]
