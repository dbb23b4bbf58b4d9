"""Tests the `explain` command, which shows why the scaler asks for the Jobs that it does.

Most tests run the installed command against a scaler in the test's process. Starting the command
takes most of their time.
"""

import asyncio
import json
from subprocess import PIPE

import pytest

from scaler.cli.status_text import render
from scaler.control.status.report import Report, Status
from tests.support.commands import COMMAND, run


@pytest.mark.slow
async def test_explain_prints_decisions_errors_and_unmatched_builds(client, pool):
    pool.queue("go")
    # This demand would clear the user's terminal if it were printed unescaped.
    pool.queue("zip\x1b[2J")
    await client.poll(client.agents(demands="go", warmJobs=2, warmStrategy="absorb"), "agents-go")
    await client.error(client.queue(messageCount="five"))

    output = await run(COMMAND, "explain", "--url", client.server.http_address)

    lines_without_waits = [line for line in output.splitlines() if "has waited" not in line]
    assert lines_without_waits == [
        "ci/agents     failing",
        '  messageCount: "five" is not a whole number of 1 or more',
        "ci/agents-go  wanted 2  (0 busy + 1 waiting; absorb, 2 warm)",
        "pool builds",
        r'  build 2 matches no ScaledJob: it demands "zip\x1b[2j"',
    ]


@pytest.mark.slow
async def test_watching_one_scaled_job_prints_its_changes_as_json(client, pool, clock):
    for name in ("agents", "other"):
        await client.poll(client.agents(), name)
    argv = ("explain", "ci/agents", "--json", "--watch", "--url", client.server.http_address)
    process = await asyncio.create_subprocess_exec(COMMAND, *argv, stdout=PIPE)

    async def read_wanted_jobs():
        status = json.loads(await process.stdout.readline())
        return [report["decision"]["wanted"] for report in status["scaledJobs"]]

    try:
        wanted_without_builds = await read_wanted_jobs()
        pool.queue()
        await clock.advance(1)
        await client.poll(client.agents())
        wanted_with_one_build = await read_wanted_jobs()
    finally:
        process.kill()
        await process.wait()

    assert wanted_without_builds == [0]
    assert wanted_with_one_build == [1]


@pytest.mark.slow
async def test_an_unknown_scaled_job_gives_an_error_message(client):
    output = await run(COMMAND, "explain", "ci/none", "--url", client.server.http_address, expect=1)

    assert "knows no ScaledJob" in output


@pytest.mark.slow
async def test_a_url_without_a_status_gives_an_error_message(client):
    output = await run(COMMAND, "explain", "--url", f"{client.server.http_address}/other", expect=1)

    assert "no status at" in output


def test_the_text_gives_the_priority_the_wait_and_the_time_of_the_next_retry():
    report = Report(
        namespace="ci", name="a", share="root", priority=110, wait=3720, strikes=2, next_retry_at=90
    )
    status = Status(now=60, cluster_view=True, not_answering=None, scaled_jobs=(report,))

    _heading, *details = render(status)

    assert details == [
        "  share root, priority 110, has waited 1 h 2 min for its budget",
        "  strike 2; the next retry is due 00:01:30 UTC",
    ]
