"""Tests the Prometheus metrics that the scaler serves at `/metrics`.

Dashboards and alerts are built on these series. Their values must follow the work and the requests to
Azure, and the series of a ScaledJob must go away when the ScaledJob does.
"""

import tomllib
from importlib import metadata

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from scaler.expiring_cache import UNUSED_SECONDS
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.commands import ROOT


async def scrape(client):
    """Return the value of each series. A key is the name without its prefix, then the label values."""
    reply = await client.get("/metrics")
    values = {}
    for family in text_string_to_metric_families(reply.text):
        for sample in family.samples:
            name = sample.name.removeprefix("keda_azure_scaler_")
            values[name, *sample.labels.values()] = sample.value
    return values


async def test_the_series_follow_the_builds_and_the_requests(client, pipelines, pool, clock):
    pool.start(pool.queue("go"), pool.register("agents-bcdfg-hjklm"))
    for demand in ("go", "go", "zip"):
        pool.queue(demand)
    await client.poll(client.agents(demands="go"))

    # The second poll is throttled, so the scaler keeps the reading of the first.
    await clock.advance(7)
    pipelines.fault = Fault(429)
    await client.poll(client.agents(demands="go"))
    values = await scrape(client)

    expected = {
        ("answering",): 1,
        ("jobs_wanted", "agents", "ci"): 3,
        ("items", "agents", "ci", "waiting"): 2,
        ("items", "agents", "ci", "in_progress"): 1,
        ("oldest_item_age_seconds", "agents", "ci"): 7,
        ("reading_age_seconds", "agents", "ci"): 7,
        # No trigger matches the build that demands zip.
        ("unmatched_jobs", "builds"): 1,
        # One request finds the pool, and each poll asks for its builds.
        ("upstream_requests_total", "azure_pipelines"): 3,
        ("upstream_errors_total", "throttled", "azure_pipelines"): 1,
        ("upstream_throttled_total", "azure_pipelines"): 1,
        ("call_seconds_count", "GetMetrics"): 2,
    }
    assert {key: values.get(key) for key in expected} == expected


async def test_a_metric_shows_the_installed_version_before_any_poll(client):
    installed_version = metadata.version("keda-azure-scaler")

    reply = await client.get("/metrics")

    expected_line = f'keda_azure_scaler_build_info{{version="{installed_version}"}} 1.0'
    assert expected_line in reply.text.splitlines()


def test_the_chart_has_the_version_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    chart = yaml.safe_load((ROOT / "charts/keda-azure-scaler/Chart.yaml").read_text())

    assert chart["version"] == project["version"]
    assert chart["appVersion"] == project["version"]


async def test_a_name_is_escaped_and_its_series_end_when_keda_stops_polling(client, pool, clock):
    name = 'a"}\nforged 1'
    await client.poll(client.agents(), name)
    values_while_polled = await scrape(client)

    await clock.advance(UNUSED_SECONDS + 60)
    values_later = await scrape(client)

    assert values_while_polled["jobs_wanted", name, "ci"] == 0
    assert not any(name in key for key in values_later)


@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11])
async def test_one_connection_serves_head_and_get(client, version):
    url = f"http://{client.server.http_address}/metrics"

    async with aiohttp.ClientSession(version=version, raise_for_status=True) as session:
        for method in ("HEAD", "GET", "HEAD", "GET"):
            async with session.request(method, url) as reply:
                body = await reply.read()

            # Both methods announce the length of the whole page, but only GET sends the page.
            assert reply.content_length > 1000
            assert len(body) == (reply.content_length if method == "GET" else 0)
