"""The `replay` command compares setups on recorded builds, and explains mistakes in its input.

The file here has so few builds that every figure can be worked out on paper.
"""

import json
import sys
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
WITH_WARM_GPU = f"""{MANIFEST}---
kind: ScaledJob
metadata: {{name: gpu, namespace: ci}}
spec:
  pollingInterval: 10
  minReplicaCount: 1
  triggers:
    - type: azure-pipelines
      metadata: {{poolName: linux, demands: gpu, requireAllDemands: "true"}}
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_json_has_the_cost_of_each_scaled_job_and_names_the_best_rows(replay, tmp_path):
    # A build without demands could run on the warm GPU agent, so every build here demands go.
    (tmp_path / "builds.csv").write_text(BUILDS.replace(",\n", ",go\n"))
    tries = ["--try=ci/gpu:minReplicaCount=0", "--try=agents:warmJobs=1"]
    prices = ["--price=0.5", "--price=gpu=3"]

    output = replay("--json", "--start-seconds=90", *tries, *prices, manifest=WITH_WARM_GPU)

    document = json.loads(output.stdout)
    rows = {row["name"]: row for row in document["rows"]}
    agents, gpu = rows["agents:warmJobs=1"]["scaledJobs"]
    assert (agents["name"], gpu["name"]) == ("agents", "ci/gpu")
    assert (agents["builds"], gpu["builds"]) == (3, 0)
    # The GPU agent idles for all 3,800 s from the first build to the last. The other warm agent is
    # missing twice, for the 90.5 s in which it is replaced.
    assert [agents["idleHours"], gpu["idleHours"]] == [1.01, 1.06]
    assert agents["cost"] == pytest.approx(0.5 * agents["idleHours"], abs=0.02)
    assert gpu["cost"] == pytest.approx(3 * gpu["idleHours"], abs=0.02)
    assert rows["agents:warmJobs=1"]["cost"] == pytest.approx(agents["cost"] + gpu["cost"])
    assert rows["ci/gpu:minReplicaCount=0"]["cost"] == 0
    assert (document["today"], document["cheapest"]) == ("built-in", "ci/gpu:minReplicaCount=0")


@pytest.mark.slow
def test_the_report_states_the_period_and_the_money_and_ends_with_the_keys(replay, tmp_path):
    # One build a day for three days, with two agents always warm.
    days = [f"{1767600000 + day * 86400},60" for day in range(4)]
    (tmp_path / "builds.csv").write_text("\n".join(["queued,seconds", *days]))
    manifest = MANIFEST.replace("spec:", "spec:\n  minReplicaCount: 2")

    output = replay("--price=2", manifest=manifest)

    lines = output.stdout.splitlines()
    assert lines[0] == "From 05 Jan 2026 to 08 Jan 2026: 4 builds in 3.0 days."
    # Two agents for 720 hours at a price of 2, less the minutes in which one is being replaced.
    assert "idle agents cost 2,878 per 30 days" in lines[2]
    assert lines[3].startswith("Recommended (1 warm Job): a build waits 0 s on average")
    assert lines[-5:] == [
        "For 1 warm Job (recommended, cheapest), run `keda-azure-scaler migrate` and then set these keys.",
        "  # agents, in spec",
        "  minReplicaCount: 0",
        "  # agents, in the trigger's metadata",
        '  warmJobs: "1"',
    ]
    assert output.stderr.splitlines()[-1] == "replaying: 100%"


@pytest.mark.slow
def test_the_report_adds_no_idle_hours_of_different_scaled_jobs(replay):
    output = replay("--try=warmJobs=1", manifest=WITH_WARM_GPU)

    sections = {part.split("\n")[0]: part for part in output.stdout.split("\n\n")}
    assert "Idle agent-hours" not in sections["All builds"]
    assert "Idle agent-hours" in sections["agents"]
    assert "Idle agent-hours" in sections["ci/gpu"]
    assert "An agent is online 60 s after its Job is created" in sections["Assumed:"]
    assert "Left out, as no trigger matches: 1 build." in sections["Assumed:"]


@pytest.mark.slow
def test_the_start_time_comes_from_the_waits_in_the_file(replay, tmp_path):
    builds = [f"{1767600000 + minute * 60},10,205" for minute in range(5)]
    (tmp_path / "builds.csv").write_text("\n".join(["queued,seconds,waited", *builds]))

    output = replay("--try=warmJobs=0")

    # The other 5 s of each wait are half a polling interval.
    assert "An agent is online 200 s after its Job is created" in output.stdout


@pytest.mark.slow
def test_a_scaled_object_is_replayed_as_convert_would_write_it(replay):
    scaled_object = MANIFEST.replace("ScaledJob", "ScaledObject")
    scaled_object = scaled_object.replace("spec:", "spec:\n  minReplicaCount: 1")
    converted = MANIFEST.replace("go}", "go, warmJobs: '1', warmStrategy: absorb}")

    def figures_of_ours(manifest):
        document = json.loads(replay("--json", "--try=warmJobs=0", manifest=manifest).stdout)
        (row,) = [row for row in document["rows"] if row["name"] == "ours"]
        return document["today"], row["meanWait"], row["idleHours"]

    today, *figures = figures_of_ours(scaled_object)
    _, *expected = figures_of_ours(converted)

    assert today == "ours"
    assert figures == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [
        "minReplicaCount: 2\n  scalingStrategy: {strategy: accurate}",
        "minReplicaCount: 2",
        "scalingStrategy: {strategy: accurate}",
    ],
)
def test_a_built_in_trigger_is_replayed_as_migrate_would_write_it(replay, tmp_path, capsys, spec):
    manifest = MANIFEST.replace("spec:", f"spec:\n  {spec}")
    manifest = manifest.replace(
        "go}", "go, organizationURL: 'https://dev.azure.com/acme'}, authenticationRef: {name: ado}"
    )
    (tmp_path / "built-in.yaml").write_text(manifest)
    main(["migrate", "built-in.yaml"])
    migrated = capsys.readouterr().out
    assert "external" in migrated

    def rows_of_this_scaler(text):
        document = json.loads(replay("--json", "--try=warmJobs=3", manifest=text).stdout)
        rows = [row for row in document["rows"] if row["name"] in ("ours", "warmJobs=3")]
        return [(row["meanWait"], row["idleHours"], row["jobs"]) for row in rows]

    assert rows_of_this_scaler(manifest) == rows_of_this_scaler(migrated)


@pytest.mark.slow
def test_the_keys_to_paste_undo_the_absorb_that_migrate_writes(replay):
    spec = "spec:\n  minReplicaCount: 3\n  scalingStrategy: {strategy: accurate}"

    output = replay(manifest=MANIFEST.replace("spec:", spec))

    assert output.stdout.splitlines()[-2:] == ['  warmStrategy: "buffer"', '  warmJobs: "1"']


@pytest.mark.slow
def test_the_page_shows_the_cost_beside_the_wait_and_states_the_prices(replay, tmp_path):
    flags = ("--html=page.html", "--try=warmJobs=1", "--price=0.5", "--price=gpu=3")

    replay(*flags, manifest=WITH_WARM_GPU)

    page = (tmp_path / "page.html").read_text()
    # The warm GPU agent idles for about an hour.
    assert "<b>3.1</b> cost of idle agents in this period" in page
    assert "No setup below has a shorter wait without costing more" in page
    assert "An hour of one agent costs 0.5 for agents, 3 for ci/gpu." in page
    assert "3 builds in 1.1 hours" in page


@pytest.mark.slow
def test_the_page_leads_with_today_and_names_rows_alike_everywhere(replay, tmp_path):
    replay("--html=page.html", "--try=warmJobs=1")

    page = (tmp_path / "page.html").read_text()
    assert page.index("<h2>Today") < page.index("<h2>Recommended") < page.index("<table")
    for name in ("built-in (today)", "ours (recommended, cheapest)", "warmJobs=1"):
        assert f"<td>{name}</td>" in page
        assert f">{name}</text>" in page
    assert "src=" not in page
    assert 'href="http' not in page


def test_without_matplotlib_the_error_gives_a_command_that_installs_it(replay, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)

    output = replay("--html=page.html")

    assert output.exit_code == 1
    assert f"{sys.executable} -m pip install 'matplotlib>=3.9'" in output.stderr


@pytest.mark.slow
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
        ("--try=other:warmJobs=1", 'the manifests have no ScaledJob "other", only "agents"'),
        ("--price=0,25", "a plain number with a decimal point"),
        ("--price=$1", "a plain number with a decimal point"),
        ("--price=other=1", 'the manifests have no ScaledJob "other"'),
        ("--html=missing/page.html", 'there is no folder "missing"'),
        ("--learn-days=1", "the builds span only 0.0 days"),
    ],
)
def test_a_mistake_in_a_flag_is_explained(replay, flag, expected_error):
    output = replay(flag)

    assert output.exit_code == 1
    assert expected_error in output.stderr


def test_a_price_for_only_some_scaled_jobs_is_refused(replay):
    output = replay("--price=gpu=3", manifest=WITH_WARM_GPU)

    assert output.exit_code == 1
    assert 'there is no price for "agents"' in output.stderr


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


@pytest.mark.slow
def test_every_build_gets_an_agent_when_several_scaled_jobs_share_the_pool(replay):
    manifest = (ROOT / "examples/agent-kinds/scaledjobs.yaml").read_text()

    output = replay("--json", "--try=warmJobs=0", manifest=manifest)

    (ours,) = [row for row in json.loads(output.stdout)["rows"] if row["name"] == "ours"]
    assert ours["neverRan"] == 0


@pytest.mark.slow
def test_a_file_with_runs_gives_a_run_delay_in_the_json_the_report_and_the_page(replay, tmp_path):
    lines = ["queued,seconds,waited,pipeline,run,job"]
    for run in range(6):
        queued = 1767600000 + run * 1800
        lines.append(f"{queued},300,10,ci,{run},build")
        lines += [f"{queued + 312},60,20,ci,{run},test{number}" for number in range(4)]
    (tmp_path / "builds.csv").write_text("\n".join(lines))
    uncapped = "prewarmNextStage=true"
    capped = "prewarmNextStage=true,maxWarmJobs=2"
    flags = ["--start-seconds=90", f"--try={uncapped}", f"--try={capped}"]

    rows = {row["name"]: row for row in json.loads(replay("--json", *flags).stdout)["rows"]}
    report = replay("--html=page.html", *flags).stdout

    assert rows["recorded"]["meanRunDelay"] == 10 + 20
    assert rows["ours"]["meanRunDelay"] == 90.5 + 98
    assert rows[uncapped]["meanRunDelay"] < rows["ours"]["meanRunDelay"]
    assert rows[uncapped]["meanWait"] < rows[capped]["meanWait"] < rows["ours"]["meanWait"]
    assert "95th percentile  Run delay" in report
    assert "<th>Run delay</th>" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_the_report_says_that_the_next_stage_needs_a_file_with_runs(replay):
    document = json.loads(replay("--json", "--try=prewarmNextStage=true").stdout)

    *_, ours, tried = document["rows"]
    assert (tried["meanWait"], tried["jobs"]) == (ours["meanWait"], ours["jobs"])
    assert [row["meanRunDelay"] for row in document["rows"]] == [None] * 4
    assert any("prewarmNextStage changes nothing" in line for line in document["assumed"])
