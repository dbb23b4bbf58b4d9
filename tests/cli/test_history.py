"""The `history` command writes a pool's finished builds as CSV, here from a stand-in for Azure."""

import asyncio
import os

import pytest

from scaler.cli.history import write_history
from scaler.config.access import PipelinesAccess, Secret
from scaler.plan.reading import Origin
from scaler.replay.builds import Build
from scaler.replay.exports.read import read_build_file
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.client import assert_no_secret
from tests.support.commands import COMMAND, run
from tests.support.waiting import until


def read_only_environment(url):
    return os.environ | {"AZP_URL": url, "AZP_TOKEN": TOKENS["read"]}


@pytest.mark.slow
async def test_only_builds_that_ran_and_finished_are_written(pipelines, pool, clock):
    finished = pool.queue("=go")
    cancelled = pool.queue()
    still_running = pool.queue()
    await clock.advance(7)
    pool.start(finished, pool.register("vm"))
    pool.start(still_running, pool.register("vm"))
    await clock.advance(60)
    pool.finish(finished)
    pool.finish(cancelled, "canceled")

    environment = read_only_environment(pipelines.url)
    text = await run("sh", "-c", f"{COMMAND} history builds 2>/dev/null", env=environment)

    expected = Build(finished.queued_at, seconds=60, waited=7, demands=("=go",))
    assert read_build_file(text.encode()).builds == [expected]
    # The apostrophe keeps a spreadsheet from taking the demand for a formula.
    assert ",'=go" in text


async def test_each_build_is_written_with_its_pipeline_run_and_job(pipelines, pool, clock, capsys):
    first_run = pool.queue(pipeline="ci", run_id=1, job="build")
    second_run = pool.queue(pipeline="ci", run_id=2, job="build")
    without_ids = pool.queue()
    for build in (first_run, second_run, without_ids):
        pool.finish(pool.start(build, pool.register("vm")))
    access = PipelinesAccess(pipelines.url, Secret(TOKENS["read"]))

    await write_history(clock, access, pool="1", count=10, stop=None)

    text = capsys.readouterr().out
    assert text.startswith("queued,seconds,waited,demands,pipeline,run,job\n")
    pipeline = f"{first_run.ids.scope_id}/Build/{first_run.ids.definition_id}"
    assert {build.origin for build in read_build_file(text.encode()).builds} == {
        Origin(pipeline, first_run.ids.plan_id, first_run.ids.job_id),
        Origin(pipeline, second_run.ids.plan_id, first_run.ids.job_id),
        None,
    }


@pytest.mark.slow
async def test_an_unknown_pool_is_an_error(pipelines, pool):
    environment = read_only_environment(pipelines.url)

    output = await run(COMMAND, "history", "other", env=environment, expect=1)

    assert "no agent pool has" in output


@pytest.mark.slow
async def test_the_error_for_an_invalid_url_does_not_show_the_token():
    environment = read_only_environment(url="x")

    output = await run(COMMAND, "history", "builds", env=environment, expect=1)

    assert_no_secret(output)


async def test_follow_also_writes_a_running_build_that_azure_forgets(
    pipelines, pool, clock, capsys
):
    finishing_build = pool.start(pool.queue(), pool.register("a"))
    forgotten_build = pool.start(pool.queue(), pool.register("b"))
    printed = ""

    def count_printed_lines():
        nonlocal printed
        printed += capsys.readouterr().out
        return printed.count("\n")

    stop = asyncio.Event()
    access = PipelinesAccess(pipelines.url, Secret(TOKENS["read"]))
    follow_task = asyncio.create_task(write_history(clock, access, pool="1", count=10, stop=stop))
    # The first line is the heading.
    await until(count_printed_lines, 1)

    await clock.advance(4)
    pool.finish(finishing_build)
    del pool.requests[forgotten_build.id]
    await clock.advance(6)
    await until(count_printed_lines, 3)
    stop.set()
    await follow_task

    assert count_printed_lines() == 3
    # The forgotten build counts as finished at the reading that misses it, which is after 10 s.
    assert [build.seconds for build in read_build_file(printed.encode()).builds] == [4, 10]
