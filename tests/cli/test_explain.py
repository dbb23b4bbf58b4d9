import asyncio
import json
from subprocess import PIPE

from scaler.cli.status_text import render
from scaler.control.status.report import Report, Status
from tests.support.commands import COMMAND, run


async def test_it_prints_reasons_errors_and_unmatched_jobs_as_text(client, pool):
    for demand in ("go", "zip\x1b[2J"):
        pool.queue(demand)
    await client.poll(client.agents(demands="go", warmJobs=2, warmStrategy="absorb"), "agents-go")
    await client.error(client.queue(messageCount="five"))
    lines = (await run(COMMAND, "explain", "--url", client.server.http_address)).splitlines()
    assert [line for line in lines if "has waited" not in line] == [
        "ci/agents     failing",
        '  messageCount: "five" is not a whole number of 1 or more',
        "ci/agents-go  wanted 2  (0 busy + 1 waiting; absorb, 2 warm)",
        "pool builds",
        r'  build 2 matches no ScaledJob: it demands "zip\x1b[2j"',
    ]


async def test_watching_one_scaled_job_as_json(client, pool, clock):
    for name in ("agents", "other"):
        await client.poll(client.agents(), name)
    argv = ("explain", "ci/agents", "--json", "--watch", "--url", client.server.http_address)
    process = await asyncio.create_subprocess_exec(COMMAND, *argv, stdout=PIPE)

    async def wanted():
        return [
            report["decision"]["wanted"]
            for report in json.loads(await process.stdout.readline())["scaledJobs"]
        ]

    try:
        assert await wanted() == [0]
        pool.queue()
        await clock.advance(1)
        await client.poll(client.agents())
        assert await wanted() == [1]
    finally:
        process.kill()
        await process.wait()


async def test_an_unknown_name_or_a_wrong_port_is_a_message(client):
    url = client.server.http_address
    assert "knows no ScaledJob" in await run(COMMAND, "explain", "ci/none", "--url", url, expect=1)
    assert "no status at" in await run(COMMAND, "explain", "--url", f"{url}/other", expect=1)


def test_it_gives_priority_wait_and_the_time_of_the_next_retry():
    report = Report(
        namespace="ci", name="a", share="root", priority=110, wait=3720, strikes=2, next_retry_at=90
    )
    assert list(
        render(Status(now=60, cluster_view=True, not_answering=None, scaled_jobs=(report,)))
    )[1:] == [
        "  share root, priority 110, has waited 1 h 2 min for room",
        "  strike 2; the next retry is due 00:01:30 UTC",
    ]
