"""The commands: their flags, their exit codes, and the parts of their output that scripts read.

`builds.csv` was written by `history` of release 0.1.0, from a stand-in with three days of builds.
"""

import asyncio
import contextlib
import csv
import io
import json
import os
import re
import signal
from datetime import datetime
from pathlib import Path
from subprocess import PIPE

import pytest
import yaml

from tests.released.outputs import FOLDER, fields
from tests.rig.site import TOKENS
from tests.support.commands import COMMAND, run

FLAGS = {
    "serve": """--listen --http-listen --config --refresh-seconds --max-stale-seconds --tls-cert
        --tls-key --tls-client-ca --log-level --kubeconfig --alone --namespaces --cluster-name
        --allow-job-deletion --trigger-authentication --keda-namespace --state-name
        --state-namespace --pod-name""",
    "demo": "--stay",
    "explain": "--url --build --json --watch",
    "check": "--live",
    "migrate": "--prepare -i --in-place --scaler-address",
    "history": "--url --count --follow",
    "replay": "--start-seconds --try --learn-days --reuse-agents --json --html",
}

BUILDS = FOLDER / "builds.csv"

BUILT_IN = """
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: agents
  namespace: ci
spec:
  jobTargetRef:
    template:
      spec:
        containers:
          - name: agent
            image: agent
            envFrom: [{secretRef: {name: azure}}]
  triggers:
    - type: azure-pipelines
      metadata:
        poolName: builds
        organizationURLFromEnv: AZP_URL
        personalAccessTokenFromEnv: AZP_TOKEN
"""
MIGRATED = BUILT_IN.replace("azure-pipelines", "external") + "        scalerAddress: scaler:9090\n"


@pytest.fixture
def manifest(tmp_path):
    path = tmp_path / "agents.yaml"
    path.write_text(BUILT_IN)
    return path


@pytest.fixture
def azure_variables(pipelines, bus):
    """The environment that points `history` and `check --live` at the stand-ins."""
    return os.environ | {
        "AZP_URL": pipelines.url,
        "AZP_TOKEN": TOKENS["read"],
        "AZP_POOL": "builds",
        "SERVICEBUS_CONNECTION": bus.connection_string(),
    }


@contextlib.asynccontextmanager
async def started(*argv, **options):
    """Start a command that runs until Ctrl-C."""
    process = await asyncio.create_subprocess_exec(COMMAND, *argv, stdout=PIPE, **options)
    try:
        async with asyncio.timeout(180):
            yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def output_of(*argv, **options):
    """Return the standard output alone, while the stand-ins keep serving."""
    async with started(*argv, **options) as process:
        output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


def first_words(output):
    return {re.split(r"[: ]", line)[0] for line in output.splitlines()}


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_keeps_its_flags(command, name):
    # Only the start of an entry counts, as the help of one flag may mention another.
    entries = re.findall(r"^  (-.*?)(?:  |$)", command(name, "--help"), re.MULTILINE)
    flags = {word.rstrip(",") for entry in entries for word in entry.split()}
    assert set(FLAGS[name].split()) - flags == set()


@pytest.mark.parametrize(
    ("name", "address"),
    [("serve", "127.0.0.1:9090"), ("serve", "127.0.0.1:8080"), ("explain", "127.0.0.1:8080")],
)
def test_the_help_gives_the_same_default_addresses(command, name, address):
    """Only the help is read, as something else on this machine may be using these ports."""
    assert address in command(name, "--help")


@pytest.mark.slow
async def test_the_demo_stays_up_and_prints_the_url_of_its_server():
    async with started("demo", "--stay") as demo:
        printed = await demo.stdout.readuntil(b"explain --url ")
        url = (await demo.stdout.readline()).decode().strip()
        status = json.loads(await output_of("explain", "--url", url, "--json"))
        demo.send_signal(signal.SIGINT)
        assert await demo.wait() == 0
    assert b"grpcurl" in printed
    assert status["scaledJobs"]


@pytest.mark.slow
async def test_explain_selects_a_scaled_job_or_a_build(server, client, pool):
    build = pool.queue(pipeline="nightly", run="20260105.3")
    await client.poll(client.agents(), name="first")
    await client.poll(client.agents(), name="second")
    explain = ("explain", "--url", f"http://{server.http_address}")

    text = await output_of(*explain)
    assert "ci/first" in text and "ci/second" in text

    status = json.loads(await output_of(*explain, "--json", "ci/second"))
    assert [report["name"] for report in status["scaledJobs"]] == ["second"]
    assert fields((await client.get("/status")).json()) <= fields(status)

    status = json.loads(await output_of(*explain, "--json", "--build", "nightly"))
    assert [found["id"] for found in status["builds"]] == [build.id]

    await run(COMMAND, *explain, "ci/third", expect=1)


@pytest.mark.slow
async def test_explain_prints_again_while_it_watches(server, client, pool):
    async with started("explain", "--url", f"http://{server.http_address}", "--watch") as explain:
        assert await explain.stdout.readline()
        await client.poll(client.agents(), name="newcomer")
        assert await explain.stdout.readuntil(b"ci/newcomer")


def test_check_starts_its_lines_with_error_warning_or_skipped(command, manifest):
    # There is a warning as `gradual` is missing, and the chart's values are not among the files.
    manifest.write_text(MIGRATED)
    assert {"warning", "skipped"} <= first_words(command("check", manifest))

    manifest.write_text(f"{MIGRATED}        warmStategy: absorb\n")
    assert "error" in first_words(command("check", manifest.parent, expect=1))


def test_check_compares_manifests_with_the_values_of_the_chart(command, manifest):
    manifest.write_text(MIGRATED)
    values = Path("values.yaml")
    values.write_text("{image: {repository: scaler}, namespaces: [ci]}")
    assert "error" not in first_words(command("check", manifest, values))

    values.write_text("{image: {repository: scaler}, namespaces: [other]}")
    assert "error" in first_words(command("check", manifest, values, expect=1))


@pytest.mark.slow
async def test_check_live_takes_its_credentials_from_the_environment(
    manifest, azure_variables, pipelines, pool, bus
):
    queue = "{scalerAddress: 'scaler:9090', queueName: missing, connectionFromEnv: BUS}"
    manifest.write_text(f"{MIGRATED}    - {{type: external, metadata: {queue}}}\n")
    config = manifest.with_name("config.yaml")
    config.write_text("allowedHosts: [127.0.0.1]")
    output = await run(COMMAND, "check", "--live", manifest, config, env=azure_variables, expect=1)
    assert {"ok", "error"} <= first_words(output)
    assert pipelines.requests and bus.requests


def test_migrate_prepares_and_then_changes_the_trigger(command, manifest):
    command("migrate", "--prepare", "-i", manifest)
    spec = yaml.safe_load(manifest.read_text())["spec"]
    assert spec["rollout"] == {"strategy": "gradual"}
    assert spec["triggers"][0]["type"] == "azure-pipelines"

    command("migrate", "--in-place", "--scaler-address", "scaler:9090", manifest)
    spec = yaml.safe_load(manifest.read_text())["spec"]
    assert spec["triggers"] == yaml.safe_load(MIGRATED)["spec"]["triggers"]


def test_migrate_prints_its_result_with_the_address_of_the_chart(command, manifest):
    (trigger,) = yaml.safe_load(command("migrate", manifest))["spec"]["triggers"]
    assert trigger["metadata"]["scalerAddress"] == "keda-azure-scaler.keda-azure-scaler.svc:9090"
    assert manifest.read_text() == BUILT_IN


@pytest.mark.slow
async def test_migrate_and_check_read_standard_input():
    async with started("migrate", stdin=PIPE) as migrate:
        migrated, _ = await migrate.communicate(BUILT_IN.encode())
    assert b"type: external" in migrated
    misspelt = migrated.replace(b"poolName", b"poolNmae")
    assert "poolNmae" in await run(COMMAND, "check", "-", stdin=misspelt, expect=1)


def test_migrate_refuses_a_template_unless_the_line_says_to_ignore_it(command):
    template = Path("main.tf")
    template.write_text('kind = "ScaledJob"\ntype = "azure-pipelines"\n')
    command("migrate", "-i", template.parent, expect=1)
    template.write_text(
        'kind = "ScaledJob"\ntype = "azure-pipelines" # keda-azure-scaler: ignore\n'
    )
    command("migrate", "-i", template.parent, expect=0)


def rows_of(text):
    """Read the released columns. A later release may add others."""
    columns = ("queued", "seconds", "waited", "demands")
    return [{name: row[name] for name in columns} for row in csv.DictReader(io.StringIO(text))]


def run_build(pool, row):
    """Make the pool remember a finished build, as a row of `builds.csv` describes it."""
    demands = row["demands"].removeprefix("'").split("; ")
    build = pool.queue(*(demand.replace(";;", ";") for demand in demands if demand))
    pool.start(build, pool.register("agent"))
    pool.finish(build)
    build.queued_at = datetime.fromisoformat(row["queued"]).timestamp()
    build.assigned_at = build.queued_at + int(row["waited"])
    build.finished_at = build.assigned_at + int(row["seconds"])


@pytest.mark.slow
async def test_history_writes_the_same_csv(azure_variables, pool):
    released = rows_of(BUILDS.read_text())
    for row in released:
        run_build(pool, row)
    assert rows_of(await output_of("history", env=azure_variables)) == released

    url = azure_variables.pop("AZP_URL")
    del azure_variables["AZP_POOL"]
    argv = ("history", str(pool.id), "--url", url, "--count", "3")
    assert rows_of(await output_of(*argv, env=azure_variables)) == released[-3:]


@pytest.mark.slow
async def test_history_follows_the_pool_until_ctrl_c(azure_variables, pool):
    row = rows_of(BUILDS.read_text())[0]
    async with started("history", "builds", "--follow", env=azure_variables) as history:
        heading = await history.stdout.readline()
        run_build(pool, row)
        line = await history.stdout.readline()
        history.send_signal(signal.SIGINT)
        assert await history.wait() == 0
    assert rows_of((heading + line).decode()) == [row]


REPLAY_JSON = {
    "rows": [
        {
            "name": "ours",
            "meanWait": 74.3,
            "p95Wait": 89.5,
            "idleHours": 0.0,
            "jobs": 36,
            "builds": 36,
            "neverRan": 0,
            "notes": [],
        },
        {"name": "recorded", "idleHours": None, "jobs": None},
    ],
    "assumed": ["a sentence"],
}


async def replay(builds, manifest, *flags):
    """Return the JSON that `replay` prints, and its rows by name."""
    printed = json.loads(await output_of("replay", builds, manifest, "--json", *flags))
    return printed, {row["name"]: row for row in printed["rows"]}


@pytest.mark.slow
async def test_replay_reads_the_released_csv_and_prints_the_same_fields(manifest):
    tried = "warmJobs=1,minReplicaCount=0,maxReplicaCount=5,pollingInterval=10"
    printed, rows = await replay(BUILDS, manifest, "--start-seconds", "200", "--try", tried)
    assert fields(REPLAY_JSON) - fields(printed) == set()
    assert list(rows) == ["recorded", "built-in", "ours", tried]

    waits = [int(row["waited"]) for row in rows_of(BUILDS.read_text())]
    assert {row["builds"] for row in rows.values()} == {len(waits)}
    assert rows["recorded"]["meanWait"] == pytest.approx(sum(waits) / len(waits), abs=0.1)
    assert rows[tried]["meanWait"] < 200 <= rows["ours"]["meanWait"]


@pytest.mark.slow
async def test_replay_reads_the_demands_of_the_released_csv(manifest):
    """One demand has a doubled semicolon, and the other has an apostrophe for spreadsheets."""
    manifest.write_text(f"{BUILT_IN}        demands: 'path=/bin;/usr/bin, @team'\n")
    _, rows = await replay(BUILDS, manifest, "--try", "warmJobs=1")
    can_run = ("", "path -equals /bin;;/usr/bin", "'@team")
    matching = [row for row in rows_of(BUILDS.read_text()) if row["demands"] in can_run]
    assert rows["ours"]["builds"] == len(matching)


@pytest.mark.slow
async def test_replay_needs_only_two_columns_and_takes_its_other_flags(manifest, tmp_path):
    # One build falls on the day that is left out. The other two are ten minutes apart.
    builds = tmp_path / "short.csv"
    builds.write_text(
        "seconds;queued\n60;1767600000\n60;2026-01-07T08:00:00\n60;2026-01-07T08:10Z\n"
    )
    page = tmp_path / "page.html"
    flags = ("--learn-days", "1", "--reuse-agents", "--html", page)
    _, rows = await replay(builds, manifest, *flags, "--try", "idleTimeoutSeconds=3600")
    assert rows["idleTimeoutSeconds=3600"]["builds"] == 2
    assert rows["idleTimeoutSeconds=3600"]["jobs"] == 1
    assert "<html" in page.read_text()
