"""Tests that docs/reference/triggers.md agrees with the code.

The page must list every key that the scaler knows, and no other. Its column "Under a ScaledObject"
must say what `check` really does with each key.
"""

import re
from typing import NamedTuple

import pytest
import yaml

from scaler.config import keys
from scaler.config.scaled_job import CLUSTER_KEYS
from tests.support.commands import ROOT

HEADER = "| Key | Default | Meaning | Under a ScaledObject | Without cluster access |"

POOL = {
    "scalerAddress": "scaler:9090",
    "poolName": "linux",
    "organizationURL": "https://dev.azure.com/acme",
    "personalAccessTokenFromEnv": "TOKEN",
}
QUEUE = {"scalerAddress": "scaler:9090", "queueName": "orders", "connectionFromEnv": "CONNECTION"}
SUBSCRIPTION = {
    "scalerAddress": "scaler:9090",
    "topicName": "orders",
    "subscriptionName": "billing",
    "connectionFromEnv": "CONNECTION",
}

# Every other key accepts "3", as a number or as a name.
VALID_VALUES = {
    "scalerAddress": "scaler:9090",
    "organizationURL": "https://dev.azure.com/acme",
    "demandsMatch": "exact",
    "requireAllDemands": "true",
    "requireAllDemandsAndIgnoreOthers": "true",
    "prewarmNextStage": "true",
    "manageAgents": "true",
    "useRegex": "true",
    "operation": "max",
    "cloud": "AzureChinaCloud",
    "receiveMode": "receiveAndDelete",
    "warmSchedule": "Mon-Fri 08:00-18:00 = 4",
    "timeZone": "Europe/Berlin",
    "warmStrategy": "absorb",
}


class Row(NamedTuple):
    key: str
    under_scaled_object: str
    without_cluster_access: str


def read_rows():
    """Return one row for each key in the page's tables of keys. A line can name several keys."""
    page = (ROOT / "docs/reference/triggers.md").read_text()
    tables = [paragraph for paragraph in page.split("\n\n") if paragraph.startswith(HEADER)]
    rows = []
    for table in tables:
        # The first two lines are the header and the dashes under it.
        for line in table.splitlines()[2:]:
            cells = [cell.strip() for cell in line.strip("|").split("|")]
            keys_in_line = re.findall(r"`(\w+)`", cells[0])
            rows += [Row(key, cells[3], cells[4]) for key in keys_in_line]
    return rows


ROWS = read_rows()


@pytest.fixture
def is_rejected(check):
    """Return a function that says whether `check` rejects a key on a ScaledObject."""

    def check_key(key, value):
        if key in ("topicName", "subscriptionName"):
            metadata = SUBSCRIPTION
        elif key in keys.BUS_KEYS:
            metadata = QUEUE
        else:
            metadata = POOL
        trigger = {"type": "external", "metadata": metadata | {key: value}}
        scaled_object = {
            "kind": "ScaledObject",
            "metadata": {"name": "agents"},
            "spec": {"triggers": [trigger]},
        }

        result = check(yaml.safe_dump(scaled_object))

        # An error only counts if the kind of object is its cause, and not a wrong value.
        errors = [finding for finding in result.findings if finding.startswith("error: ")]
        for error in errors:
            assert f": {key}: " in error
            assert "ScaledJob" in error or "spec.minReplicaCount" in error
        return bool(errors)

    return check_key


def test_the_reference_lists_each_known_key_exactly_once():
    listed_keys = [row.key for row in ROWS]

    assert sorted(listed_keys) == sorted(keys._KEYS_BY_FOLDED_NAME.values())


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.key)
def test_the_scaled_object_column_says_what_check_rejects(is_rejected, row):
    entry = row.under_scaled_object
    value = VALID_VALUES.get(row.key, "3")

    if entry.startswith("Rejected above "):
        highest_accepted = int(entry.removeprefix("Rejected above "))
        assert not is_rejected(row.key, str(highest_accepted))
        assert is_rejected(row.key, str(highest_accepted + 1))
    elif entry == "Rejected":
        assert is_rejected(row.key, value)
    else:
        assert entry in ("Yes", "No effect")
        assert not is_rejected(row.key, value)


def test_the_last_column_says_which_keys_fail_without_cluster_access():
    failing_keys = {row.key for row in ROWS if row.without_cluster_access == "Error"}

    assert failing_keys == set(CLUSTER_KEYS)
