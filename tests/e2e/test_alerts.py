"""Tests the chart's alerts with promtool, which evaluates them as Prometheus does.

Each alert must fire for its problem, and stay quiet while all is well. Some series are written in
promtool's notation, with one value a minute: `1x30` is 1 and then 30 more of the same, `5+1x30` counts
up from 5 in 30 steps of 1, and `_x30` is 30 missing values. Other series come from a simulation.
"""

import asyncio
import json
import re

import pytest
import yaml

from scaler.api.metrics import render_metrics
from scaler.control.settings import Settings
from tests.rig.release import render
from tests.simulation.workload import Program, ScaledJob
from tests.support.commands import run
from tests.support.scaled_objects import ScaledObject
from tests.support.simulations import ScalerSimulation

MONITORING = {"serviceMonitor": True, "alerts": True, "dashboard": True}
SCRAPE_LABELS = 'namespace="scaler",service="keda-azure-scaler-metrics"'
"""The labels that Prometheus adds to the scaler's series, and by which the alerts select them."""

PROBLEMS_BY_ALERT = {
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
"""A metric and its values. No alert is due in the first 30 minutes, and each is due by minute 50."""


async def alert_rules(**monitoring_values):
    """Return the spec of the chart's PrometheusRule."""
    manifests = await render("scaler", {"monitoring": MONITORING | monitoring_values})
    (rules,) = [manifest for manifest in manifests if manifest["kind"] == "PrometheusRule"]
    return rules["spec"]


async def assert_promtool_passes(cases, folder):
    """Have promtool check the chart's rules and run these test cases against them."""
    tests = {"rule_files": ["rules.yaml"], "tests": cases}
    (folder / "rules.yaml").write_text(yaml.safe_dump(await alert_rules()))
    (folder / "tests.yaml").write_text(yaml.safe_dump(tests))

    await run("promtool", "check", "rules", folder / "rules.yaml")
    output = await run("promtool", "test", "rules", folder / "tests.yaml")
    assert "SUCCESS" in output


def quiet_then_firing_case(alert, metric, values, labels=SCRAPE_LABELS):
    """Return a promtool case in which the alert is quiet at minutes 12 and 29, and fires at 50."""
    firing = f'count(ALERTS{{alertname="KedaAzureScaler{alert}",alertstate="firing"}})'
    return {
        "name": alert,
        "interval": "1m",
        "input_series": [{"series": f"keda_azure_scaler_{metric}{{{labels}}}", "values": values}],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "12m", "exp_samples": []},
            {"expr": firing, "eval_time": "29m", "exp_samples": []},
            {"expr": firing, "eval_time": "50m", "exp_samples": [{"value": 1}]},
        ],
    }


def only_these_alerts_case(alerts, values_by_series):
    """Return a promtool case in which, of the alerts for a ScaledJob, exactly these ever fire."""
    input_series = [
        {"series": series, "values": " ".join(map(str, values))}
        for series, values in values_by_series.items()
    ]
    firing = 'ALERTS{alertstate="firing",scaledjob!=""}'
    ever_fired = f"group by (alertname) (count_over_time({firing}[1h]))"
    samples = [{"labels": f'{{alertname="KedaAzureScaler{name}"}}', "value": 1} for name in alerts]
    return {
        "interval": "1m",
        "input_series": input_series,
        "promql_expr_test": [{"expr": ever_fired, "eval_time": "45m", "exp_samples": samples}],
    }


async def test_every_alert_has_a_test_case():
    rules = await alert_rules()

    names = {rule["alert"] for group in rules["groups"] for rule in group["rules"]}
    assert names == {f"KedaAzureScaler{alert}" for alert in PROBLEMS_BY_ALERT}


async def test_the_alerts_use_only_metrics_that_the_server_exports(client):
    rules = await alert_rules()
    reply = await client.get("/metrics")

    used_metrics = set(re.findall(r"keda_azure_scaler_\w+", json.dumps(rules)))
    exported_metrics = set(re.findall(r"# TYPE (\w+)", reply.text))
    assert used_metrics <= exported_metrics


async def test_each_alert_is_quiet_and_then_fires(tmp_path):
    cases = [
        quiet_then_firing_case(alert, metric, values)
        for alert, (metric, values) in PROBLEMS_BY_ALERT.items()
    ]
    # A stuck Job raises the same alert as a strike.
    stuck_labels = f'{SCRAPE_LABELS},state="stuck"'
    cases.append(quiet_then_firing_case("JobsNotStarting", "jobs", "0x30 1x30", stuck_labels))

    await assert_promtool_passes(cases, tmp_path)


@pytest.mark.parametrize(
    ("message_counts", "expected_alerts"),
    [
        pytest.param(["4x45"], ["BacklogStays"], id="the queue does not move"),
        pytest.param(
            [10, 30, 25, 50, 45, "70+5x40"],
            ["BacklogStays"],
            id="the queue grows, although some messages are taken",
        ),
        pytest.param(["900-10x45"], [], id="the queue shrinks slowly"),
        pytest.param(([6] * 13 + [0] * 2) * 3, [], id="the queue is sometimes empty"),
        pytest.param([5, 9, 3, 8, 4, 12, 6] * 7, [], id="the workers are busy and keep up"),
        pytest.param(["4x16", "stale"], [], id="the ScaledJob is deleted"),
    ],
)
async def test_waiting_messages_raise_an_alert_only_if_the_queue_does_not_shrink(
    tmp_path, message_counts, expected_alerts
):
    series = f'keda_azure_scaler_backlog_messages{{{SCRAPE_LABELS},scaledjob="workers"}}'

    case = only_these_alerts_case(expected_alerts, {series: message_counts})

    await assert_promtool_passes([case], tmp_path)


# Each of the next four functions sets up a problem, and returns a function that lets 15 s pass.


def hung_workers(sim):
    sim.send(sim.scaled_jobs[0], 2)
    return lambda: sim.run(15)


def scaled_object_with_a_waiting_build(sim):
    sim.queue()
    return ScaledObject(sim).poll


def scaled_object_with_a_wrong_trigger(sim):
    return ScaledObject(sim, {"poolName": ""}).poll


def scaled_object_with_waiting_messages(sim):
    sim.azure.queues["orders"].send(20)
    return ScaledObject(sim, queue="orders").poll


def simulate_and_scrape(set_up_problem):
    """Simulate a problem for 25 minutes, and return each series with its value for each minute."""
    workers = ScaledJob("workers", {}, Program(fault="hang"), queue="invoices")
    values_by_series = {}
    with ScalerSimulation([workers], Settings(cluster_view=True)) as sim:
        run_15_seconds = set_up_problem(sim)
        for _minute in range(25):
            for _ in range(4):
                run_15_seconds()
            scrape = render_metrics(sim.status()).decode()
            for metric, labels, value in re.findall(r"^(\w+)\{(.*)\} (.*)", scrape, re.MULTILINE):
                series = f"{metric}{{{SCRAPE_LABELS},{labels}}}"
                values_by_series.setdefault(series, []).append(value)
    return values_by_series


@pytest.mark.parametrize(
    ("set_up_problem", "expected_alert"),
    [
        (hung_workers, "BacklogStays"),
        (scaled_object_with_waiting_messages, "BacklogStays"),
        (scaled_object_with_a_waiting_build, "BuildWaiting"),
        (scaled_object_with_a_wrong_trigger, "TriggerFailing"),
    ],
)
async def test_the_metrics_of_a_simulated_problem_raise_only_its_alert(
    tmp_path, set_up_problem, expected_alert
):
    # A simulation runs its own event loop, so it needs another thread.
    values_by_series = await asyncio.to_thread(simulate_and_scrape, set_up_problem)

    case = only_these_alerts_case([expected_alert], values_by_series)

    await assert_promtool_passes([case], tmp_path)


async def test_backlog_seconds_has_a_default_after_an_upgrade_that_reuses_old_values():
    without_value = await alert_rules(backlogSeconds=None)
    with_value = await alert_rules(backlogSeconds=7200)

    assert "offset 900s" in json.dumps(without_value)
    assert "offset 7200s" in json.dumps(with_value)
