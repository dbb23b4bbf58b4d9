"""Tests that the reference pages list the metrics, alerts and events that the scaler really has.

Users build dashboards and filters from these pages. A name that is missing there goes unused, and a
name that exists only there gives an alert that can never fire.
"""

import re

from scaler.plan.conditions.condition import Reason
from tests.support.commands import ROOT

# These come from Kubernetes' reports on a pod, and are therefore not members of `Reason`.
REASONS_OF_PODS = {"Unschedulable", "ImageNotPulled", "ContainerNotCreated"}


def names_in_section(page, heading):
    """Return the name in the first column of each table row under a second-level heading."""
    text = (ROOT / "docs/reference" / page).read_text()
    _, _, rest = text.partition(f"\n## {heading}\n")
    section, _, _ = rest.partition("\n## ")
    return re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)


async def test_the_page_on_metrics_lists_each_metric_that_is_served_once(client):
    reply = await client.get("/metrics")
    names = re.findall(r"^# TYPE keda_azure_scaler_(\w+) ", reply.text, re.MULTILINE)
    # Prometheus' library adds the time at which each counter or histogram was created.
    served = [name for name in names if not name.endswith("_created")]

    assert "answering" in served
    assert sorted(names_in_section("metrics.md", "Metrics")) == sorted(served)


def test_the_page_on_metrics_lists_each_alert_of_the_chart_once():
    rules = (ROOT / "charts/keda-azure-scaler/files/alerts.yaml").read_text()
    alerts = re.findall(r"- alert: KedaAzureScaler(\w+)", rules)

    assert "Down" in alerts
    assert sorted(names_in_section("metrics.md", "Alerts")) == sorted(alerts)


def test_the_page_on_events_lists_each_reason_once():
    reasons = {reason.value for reason in Reason} | REASONS_OF_PODS

    assert sorted(names_in_section("events.md", "Events")) == sorted(reasons)
