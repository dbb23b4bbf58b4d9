import asyncio
import json
import os

import pytest

from scaler.cli.history import write_history
from scaler.cli.main import main
from scaler.config.access import PipelinesAccess, Secret
from scaler.replay.builds import read_builds
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support.client import assert_no_secret
from tests.support.commands import COMMAND, ROOT, run
from tests.support.waiting import until

BUILT_IN = """
kind: ScaledJob
metadata: {name: agents}
spec:
  pollingInterval: 10
  triggers: [{type: azure-pipelines, metadata: {poolName: linux, demands: go}}]
"""
BUILDS = """queued,seconds,waited,demands
1767600000,500,80,go
1767600200,10,400,
1767603800,10,60,
1767603801,1,1,zip
"""


@pytest.fixture
def replay(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "builds.csv").write_text(BUILDS)

    def command(*flags, manifest=BUILT_IN):
        (tmp_path / "agents.yaml").write_text(manifest)
        return main(["replay", "builds.csv", "agents.yaml", *flags]), *capsys.readouterr()

    return command


def test_the_rows_as_json(replay):
    tries = [
        "warmJobs=1",
        "warmSchedule=Sun,Mon 08:00-08:30 = 1, idleTimeoutSeconds=60",
        "minReplicaCount=1",
        "pollinginterval=1,maxReplicaCount=1",
    ]
    code, out, progress = replay(
        "--json", "--start-seconds=90", *(f"--try={text}" for text in tries)
    )
    rows = {
        row["name"]: [row[key] for key in ("meanWait", "p95Wait", "jobs")]
        for row in json.loads(out)["rows"]
    }
    assert rows == {
        "recorded": [180, 400, None],
        "built-in": [220.5, 480.5, 3],
        "ours": [90.5, 90.5, 3],
        tries[0]: [0, 0, 4],
        tries[1]: [60.33, 90.5, 4],
        tries[2]: [0, 0, 4],
        tries[3]: [220.5, 480.5, 3],
    }
    assert (code, progress.splitlines()[-1]) == (0, "replaying: 100%")


def test_the_table_says_what_was_assumed_and_the_page_needs_no_network(replay, tmp_path):
    _, out, _ = replay("--html=page.html", "--learn-days=0.01")
    names = [line.split()[0] for line in out.partition("\n\n")[0].splitlines()[1:]]
    assert names[:4] == ["recorded", "built-in", "ours", "warmJobs=1,idleTimeoutSeconds=300"]
    assert "An agent is online 60 s after its Job is created, and runs one build." in out
    assert "Left out, as no trigger matches: 1 build." in out
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<svg"), "src=" in page, 'href="http' in page) == (2, False, False)


def test_a_try_stays_text_on_the_page(replay, tmp_path):
    assert replay("--html=page.html", r"--try=agentNamePattern=<script>$\^$")[0] == 0
    assert "<script>" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("flags", "manifest", "cause"),
    [
        (["--try=warmJob=1"], BUILT_IN, "did you mean warmJobs"),
        (["--try=warmJobs=1,speed=9"], BUILT_IN, '"speed=9" is not a trigger'),
        (["--try=warmJobs=many"], BUILT_IN, 'warmJobs: "many" is not a whole number'),
        (["--try=demands=go,helm,warmJob=2"], BUILT_IN, "did you mean warmJobs"),
        (["--try=maxWarmJobs=2"], BUILT_IN, "no effect without targetWaitSeconds"),
        (["--try=pollingInterval=0"], BUILT_IN, "is not a whole number of 1 or more"),
        ([], f"{BUILT_IN}---{BUILT_IN.replace('go', 'x')}", "appears twice"),
        (["--learn-days=1"], BUILT_IN, "the builds span only 0.0 days"),
        ([], "kind: Pod", "no ScaledJob with an Azure Pipelines trigger"),
        (
            [],
            f"{BUILT_IN}---{BUILT_IN.replace('linux', 'mac').replace('agents', 'b')}",
            "the manifests read linux, mac",
        ),
    ],
)
def test_a_mistake_is_named(replay, flags, manifest, cause):
    code, _, message = replay(*flags, manifest=manifest)
    assert (code, cause in message) == (1, True), message


def test_several_scaled_jobs_share_the_builds(replay):
    manifest = (ROOT / "examples/agent-kinds/scaledjobs.yaml").read_text()
    _, out, _ = replay("--json", "--try=warmJobs=0", manifest=manifest)
    assert [row["neverRan"] for row in json.loads(out)["rows"] if row["name"] == "ours"] == [0]


async def test_history_writes_the_finished_builds_with_a_token_that_can_only_read(
    pipelines, pool, clock
):
    first, cancelled, running = pool.queue("=go"), pool.queue(), pool.queue()
    await clock.advance(7)
    for build in (first, running):
        pool.start(build, pool.register("vm"))
    await clock.advance(60)
    pool.finish(first)
    pool.finish(cancelled, "canceled")
    env = os.environ | {"AZP_URL": pipelines.url, "AZP_TOKEN": TOKENS["read"]}
    text = await run("sh", "-c", f"{COMMAND} history builds 2>/dev/null", env=env)
    assert read_builds(text.encode()) == [(first.queued_at, 60, 7, ("=go",))]
    assert ",'=go" in text
    assert "no agent pool has" in await run(COMMAND, "history", "other", env=env, expect=1)
    assert_no_secret(await run(COMMAND, "history", "builds", env=env | {"AZP_URL": "x"}, expect=1))


async def test_history_follows_even_builds_that_azure_forgets(pipelines, pool, clock, capsys):
    kept, forgotten = (pool.start(pool.queue(), pool.register(name)) for name in "ab")
    stop, printed = asyncio.Event(), []
    access = PipelinesAccess(pipelines.url, Secret(TOKENS["read"]))
    following = asyncio.create_task(write_history(clock, access, "1", 10, stop))

    def lines():
        printed.append(capsys.readouterr().out)
        return "".join(printed).count("\n")

    await until(lines, 1)
    await clock.advance(4)
    pool.finish(kept)
    del pool.requests[forgotten.id]
    await clock.advance(6)
    await until(lines, 3)
    stop.set()
    await following
    assert (lines(), [build.seconds for build in read_builds("".join(printed).encode())]) == (
        3,
        [4, 10],
    )
