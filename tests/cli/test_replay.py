"""The `replay` command compares setups on recorded builds, and explains mistakes in its input.

The file here has so few builds that every figure can be worked out on paper.
"""

import json
from typing import NamedTuple

import pytest

from scaler.cli.main import main
from tests.support.commands import ROOT

MANIFEST = """
kind: ScaledJob
metadata: {name: agents}
spec:
  pollingInterval: 10
  triggers: [{type: azure-pipelines, metadata: {poolName: linux, demands: go}}]
"""
SAME_NAME_TWICE = f"{MANIFEST}---{MANIFEST.replace('go', 'x')}"
TWO_POOLS = f"{MANIFEST}---{MANIFEST.replace('linux', 'mac').replace('agents', 'b')}"

# The first build is queued on a Monday at 08:00 UTC. The second comes while the first still runs,
# and the third after 09:00. No trigger matches the fourth.
BUILDS = """queued,seconds,waited,demands
1767600000,500,80,go
1767600200,10,400,
1767603800,10,60,
1767603801,1,1,zip
"""


class Output(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def replay(tmp_path, capsys, monkeypatch):
    """Return a function that runs `replay` on `BUILDS` and a manifest, in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "builds.csv").write_text(BUILDS)

    def run_command(*flags, manifest=MANIFEST):
        (tmp_path / "agents.yaml").write_text(manifest)
        exit_code = main(["replay", "builds.csv", "agents.yaml", *flags])
        captured = capsys.readouterr()
        return Output(exit_code, captured.out, captured.err)

    return run_command


def test_the_json_has_the_waits_and_jobs_of_each_setup(replay):
    one_warm_job = "warmJobs=1"
    warm_schedule = "warmSchedule=Sun,Mon 08:00-08:30 = 1, idleTimeoutSeconds=60"
    minimum_of_one = "minReplicaCount=1"
    maximum_of_one = "pollinginterval=1,maxReplicaCount=1"
    tries = [one_warm_job, warm_schedule, minimum_of_one, maximum_of_one]

    output = replay("--json", "--start-seconds=90", *(f"--try={text}" for text in tries))

    rows = json.loads(output.stdout)["rows"]
    figures = {row["name"]: (row["meanWait"], row["p95Wait"], row["jobs"]) for row in rows}
    assert figures == {
        # The file has the waits 80, 400 and 60.
        "recorded": (180, 400, None),
        # Each build waits 0.5 s for a poll and 90 s for its agent.
        "ours": (90.5, 90.5, 3),
        # The second build gets a Job only after the first build has finished, and waits 480.5 s.
        "built-in": (220.5, 480.5, 3),
        maximum_of_one: (220.5, 480.5, 3),
        # Every build finds an idle agent, and a fourth Job is left at the end.
        one_warm_job: (0, 0, 4),
        minimum_of_one: (0, 0, 4),
        # The window opens too late for the first build, and closes before the third.
        warm_schedule: (60.33, 90.5, 4),
    }
    assert output.exit_code == 0
    assert output.stderr.splitlines()[-1] == "replaying: 100%"


def test_the_table_has_default_tries_and_says_what_was_assumed(replay):
    output = replay("--learn-days=0.01")

    table, _, assumptions = output.stdout.partition("\n\n")
    row_names = [line.split()[0] for line in table.splitlines()[1:]]
    assert row_names[:4] == ["recorded", "built-in", "ours", "warmJobs=1,idleTimeoutSeconds=300"]
    assert "An agent is online 60 s after its Job is created, and runs one build." in assumptions
    assert "Left out, as no trigger matches: 1 build." in assumptions


def test_the_page_has_two_charts_and_needs_no_network(replay, tmp_path):
    replay("--html=page.html", "--learn-days=0.01")

    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 2
    assert "src=" not in page
    assert 'href="http' not in page


def test_markup_in_a_try_is_shown_as_text_on_the_page(replay, tmp_path):
    # As a formula for matplotlib, `$\^$` would be invalid.
    output = replay("--html=page.html", r"--try=agentNamePattern=<script>$\^$")

    assert output.exit_code == 0
    assert "<script>" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("flag", "expected_error"),
    [
        ("--try=warmJob=1", "did you mean warmJobs"),
        ("--try=warmJobs=1,speed=9", '"speed=9" is not a trigger'),
        ("--try=warmJobs=many", 'warmJobs: "many" is not a whole number'),
        ("--try=demands=go,helm,warmJob=2", "did you mean warmJobs"),
        ("--try=maxWarmJobs=2", "no effect without targetWaitSeconds"),
        ("--try=pollingInterval=0", "is not a whole number of 1 or more"),
        ("--learn-days=1", "the builds span only 0.0 days"),
    ],
)
def test_a_mistake_in_a_flag_is_explained(replay, flag, expected_error):
    output = replay(flag)

    assert output.exit_code == 1
    assert expected_error in output.stderr


@pytest.mark.parametrize(
    ("manifest", "expected_error"),
    [
        pytest.param(SAME_NAME_TWICE, "appears twice", id="same name twice"),
        pytest.param("kind: Pod", "no ScaledJob with an Azure Pipelines trigger", id="only a pod"),
        pytest.param(TWO_POOLS, "the manifests read linux, mac", id="two pools"),
    ],
)
def test_manifests_that_cannot_be_replayed_are_refused(replay, manifest, expected_error):
    output = replay(manifest=manifest)

    assert output.exit_code == 1
    assert expected_error in output.stderr


def test_every_build_gets_an_agent_when_several_scaled_jobs_share_the_pool(replay):
    manifest = (ROOT / "examples/agent-kinds/scaledjobs.yaml").read_text()

    output = replay("--json", "--try=warmJobs=0", manifest=manifest)

    (ours,) = [row for row in json.loads(output.stdout)["rows"] if row["name"] == "ours"]
    assert ours["neverRan"] == 0
