"""The chart's alerts in promtool, and its dashboard in a real Prometheus."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml

from scaler.api.metrics import render_metrics
from scaler.config.file import parse_config
from scaler.control.settings import Settings
from tests.rig.control_plane import free_port
from tests.rig.release import render
from tests.simulation.simulation import Simulation
from tests.simulation.stand_ins.stand_in import Fault
from tests.simulation.workload import Program, ScaledJob
from tests.support.commands import run
from tests.support.scaled_objects import ScaledObject
from tests.support.simulations import Observed
from tests.support.waiting import until

MONITORING = {"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}}
OURS = 'namespace="scaler",service="keda-azure-scaler-metrics"'
MINUTES = 120

# By alert: a series, and its value in each minute. All is well for 30 minutes, and then it is not.
TROUBLE = {
    "Down": ("answering", "1x30 0x30"),
    "NotPolled": ("silent", "0x30 1x30"),
    "TriggerFailing": ("failing", "0x10 1 1 0x17 1x30"),
    "BuildWaiting": ("oldest_item_age_seconds", "0+28x60"),
    "BuildUnmatched": ("unmatched_jobs", "0x30 2x30"),
    "BacklogStays": ("backlog_messages", "0x25 8+1x35"),
    "JobsNotStarting": ("strikes", "0x30 1x30"),
    "BuildLost": ("lost_builds_total", "3x40 4x20"),
    "AgentsNotRegistering": ("unregistered_pods", "0x10 1 1 0x17 1x30"),
    "Throttled": ("upstream_throttled_total", "5x30 5+1x30"),
    "StateProblem": ("state_problem", "0x30 1x30"),
    "NamespaceProblem": ("namespace_problem", "_x30 1x30"),
    "ClientCertificateEnding": ("client_certificate_end_timestamp_seconds", "1211800x60"),
}


async def rendered(kind):
    return [item for item in await render("scaler", MONITORING) if item["kind"] == kind][-1]


async def test_each_alert_is_quiet_and_then_fires(tmp_path, client):
    rules = (await rendered("PrometheusRule"))["spec"]
    names = {rule["alert"] for group in rules["groups"] for rule in group["rules"]}
    assert names == {f"KedaAzureScaler{name}" for name in TROUBLE}
    exported = set(re.findall(r"# TYPE (\w+)", (await client.get("/metrics")).text))
    assert set(re.findall(r"keda_azure_scaler_\w+", json.dumps(rules))) <= exported

    def case(name, series, values, labels=OURS):
        firing = f'count(ALERTS{{alertname="KedaAzureScaler{name}",alertstate="firing"}})'
        return {
            "name": name,
            "interval": "1m",
            "input_series": [
                {"series": f"keda_azure_scaler_{series}{{{labels}}}", "values": values}
            ],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "12m", "exp_samples": []},
                {"expr": firing, "eval_time": "29m", "exp_samples": []},
                {"expr": firing, "eval_time": "50m", "exp_samples": [{"value": 1}]},
            ],
        }

    cases = [case(name, *trouble) for name, trouble in TROUBLE.items()]
    cases.append(case("JobsNotStarting", "jobs", "0x30 1x30", f'{OURS},state="stuck"'))
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": cases})
    )
    await run("promtool", "check", "rules", tmp_path / "rules.yaml")
    assert "SUCCESS" in await run("promtool", "test", "rules", tmp_path / "tests.yaml")


async def check_alerts(values_by_series, expected, tmp_path):
    """Have promtool check that just the expected alerts ever fire, given a value for each minute."""
    rules = (await rendered("PrometheusRule"))["spec"]
    firing = 'ALERTS{alertstate="firing",scaledjob!=""}'
    case = {
        "interval": "1m",
        "input_series": [
            {"series": series, "values": " ".join(map(str, values))}
            for series, values in values_by_series.items()
        ],
        "promql_expr_test": [
            {
                "expr": f"group by (alertname) (count_over_time({firing}[1h]))",
                "eval_time": "45m",
                "exp_samples": [
                    {"labels": f'{{alertname="KedaAzureScaler{name}"}}', "value": 1}
                    for name in expected
                ],
            }
        ],
    }
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    tests = {"rule_files": ["rules.yaml"], "tests": [case]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    return await run("promtool", "test", "rules", tmp_path / "tests.yaml")


BACKLOGS = {
    "it does not move": (["4x45"], ["BacklogStays"]),
    "it grows, although some messages are taken": ([10, 30, 25, 50, 45, "70+5x40"], ["BacklogStays"]),
    "it shrinks slowly": (["900-10x45"], []),
    "it is empty now and then": (([6] * 13 + [0] * 2) * 3, []),
    "it is busy and keeps up": ([5, 9, 3, 8, 4, 12, 6] * 7, []),
    "its ScaledJob is deleted": (["4x16", "stale"], []),
}  # fmt: skip


@pytest.mark.parametrize(("values", "expected"), BACKLOGS.values(), ids=BACKLOGS)
async def test_a_backlog_raises_an_alert_only_if_it_stays(tmp_path, values, expected):
    series = f'keda_azure_scaler_backlog_messages{{{OURS},scaledjob="workers"}}'
    assert "SUCCESS" in await check_alerts({series: values}, expected, tmp_path)


def hung_workers(sim):
    sim.send(sim.scaled_jobs[0], 2)
    return lambda: sim.run(15)


def scaled_object_with_a_waiting_build(sim):
    sim.queue()
    return ScaledObject(sim).poll


def scaled_object_with_a_wrong_trigger(sim):
    return ScaledObject(sim, {"poolName": ""}).poll


def scaled_object_with_a_backlog(sim):
    sim.azure.queues["orders"].send(20)
    return ScaledObject(sim, queue="orders").poll


def scraped_each_minute(story):
    """`story` sets the trouble up, and returns a function that lets 15 s pass."""
    workers = ScaledJob("workers", {}, Program(fault="hang"), queue="invoices")
    values_by_series = {}
    with Observed([workers], Settings(cluster_view=True)) as sim:
        step = story(sim)
        for _ in range(25):
            for _ in range(4):
                step()
            scrape = render_metrics(sim.status()).decode()
            for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (.*)", scrape, re.M):
                values_by_series.setdefault(f"{name}{{{OURS},{labels}}}", []).append(value)
    return values_by_series


@pytest.mark.parametrize(
    ("story", "alert"),
    [
        (hung_workers, "BacklogStays"),
        (scaled_object_with_a_backlog, "BacklogStays"),
        (scaled_object_with_a_waiting_build, "BuildWaiting"),
        (scaled_object_with_a_wrong_trigger, "TriggerFailing"),
    ],
)
async def test_the_servers_own_series_raise_just_the_right_alert(tmp_path, story, alert):
    values_by_series = await asyncio.to_thread(scraped_each_minute, story)
    assert "SUCCESS" in await check_alerts(values_by_series, [alert], tmp_path)


async def test_the_backlog_alert_has_a_default_after_an_upgrade_that_reuses_old_values():
    async def rules(seconds):
        values = {"monitoring": MONITORING["monitoring"] | {"backlogSeconds": seconds}}
        return json.dumps(await render("scaler", values))

    assert "offset 900s" in await rules(None)
    assert "offset 7200s" in await rules(7200)


def simulated_hours():
    """A status for each minute, with every series in it; and the builds, which are the truth."""
    program = Program(node_seconds=(70, 70), register_seconds=(5, 5), work_seconds=(100, 300))
    scaled_jobs = [
        ScaledJob("agents", {"warmJobs": 1, "share": "root", "demands": "go"}, program, interval=5),
        ScaledJob("learning", {"targetWaitSeconds": 20, "demands": "x", "demandsMatch": "all"}),
        ScaledJob("crashing", {"share": "root"}, Program(fault="exit"), queue="orders"),
    ]
    config = parse_config({"budgets": {"root": {"resources": {"cpu": "50"}}}, "backoff": None})
    with Simulation(scaled_jobs, Settings(cluster_view=True, config=config)) as sim:
        sim.azure.queues["orders"].send(1)
        statuses, builds = [], []
        for minute in range(MINUTES):
            if 5 <= minute < MINUTES - 10 and minute % 5 == 0:
                builds += [sim.organization.queue() for _ in range(4)]
            statuses.append(sim.run(60).status())
        idle = sum(build.assigned_at - build.agent.created_at for build in builds)
        idle += sum(
            sim.clock.now() - a.created_at
            for a in sim.organization.pool.agents.values()
            if a.online
        )
        return statuses, builds, idle


async def scrapes(statuses, client, pipelines):
    """As OpenMetrics. The series of the traffic are the real server's."""
    pipelines.fault = Fault(429)
    await client.error(client.agents())
    traffic = re.findall(
        r"^keda_azure_scaler_(?:upstream|call)_.*", (await client.get("/metrics")).text, re.M
    )
    lines = [
        f"{line} {status.now:.0f}\n"
        for status in statuses
        for line in render_metrics(status).decode().splitlines() + traffic
        if not line.startswith("#")
    ]
    return "".join([*lines, "# EOF\n"])


async def test_the_dashboard_shows_what_happened(tmp_path, client, pipelines, pool):
    with ThreadPoolExecutor() as threads:
        statuses, builds, idle = threads.submit(simulated_hours).result()
    (tmp_path / "scrapes").write_text(await scrapes(statuses, client, pipelines))
    (tmp_path / "config").write_text("{}")
    await run("promtool", "tsdb", "create-blocks-from", "openmetrics", "scrapes", cwd=tmp_path)
    (text,) = (await rendered("ConfigMap"))["data"].values()
    panels, address = json.loads(text)["panels"], f"127.0.0.1:{free_port()}"
    flags = ("--config.file=config", "--storage.tsdb.path=data", f"--web.listen-address={address}")
    prometheus = await asyncio.create_subprocess_exec("prometheus", *flags, cwd=tmp_path)
    http = httpx.AsyncClient(base_url=f"http://{address}")

    async def is_ready():
        try:
            return (await http.get("/-/ready")).is_success
        except httpx.TransportError:
            return False

    async def last_value(target):
        query = target["expr"].replace("$namespace", ".*").replace("$__range", f"{MINUTES}m")
        span = {"start": statuses[0].now, "end": statuses[-1].now, "step": 60}
        reply = await http.get("/api/v1/query_range", params={"query": query, **span})
        found = reply.raise_for_status().json()["data"]["result"]
        assert found, query
        return float(found[0]["values"][-1][1])

    try:
        await until(is_ready)
        shown = [[await last_value(target) for target in panel["targets"]] for panel in panels]
    finally:
        await http.aclose()
        prometheus.kill()
        await prometheus.wait()
    (median, p95, _), (warm,), (idle_hours,), (count, lost, _) = shown[:4]
    waits = sorted(build.assigned_at - build.queued_at for build in builds)
    assert 60 < waits[len(waits) // 2] <= waits[-1] <= 90
    assert 60 < median < p95 <= 90
    assert warm == pytest.approx(0.25)
    assert idle_hours == pytest.approx(idle / 3600, rel=0.05)
    assert (count, lost) == (pytest.approx(len(builds), abs=1), 0)
