"""This test runs `check --live` with the real SDKs, against stand-ins for Azure."""

import os
from typing import NamedTuple

import pytest
import yaml

from tests.simulation.stand_ins.pipelines import TOKENS
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.client import assert_no_secret
from tests.support.commands import COMMAND, run


class Case(NamedTuple):
    """A ScaledJob, and what the last finding about its trigger must say."""

    metadata: dict
    level: str
    expected: str
    spec: dict | None = None


def scaled_job(name, case):
    trigger = {
        "type": "external",
        "authenticationRef": {"name": "a"},
        "metadata": {"scalerAddress": "s:1"} | case.metadata,
    }
    spec = {"triggers": [trigger]} | (case.spec or {})
    return {"kind": "ScaledJob", "metadata": {"name": name}, "spec": spec}


@pytest.mark.slow
async def test_live_reports_what_azure_confirms_and_what_is_missing(tmp_path, pipelines, bus):
    pool = pipelines.add_pool("linux", placeholder=False)
    pool.register("template", {"Java": "21.1"}, online=False)
    # This agent has a GPU, but cannot be a placeholder because it is online.
    pool.register("running", {"gpu": ""})
    bus.queues["orders"] = Entity(waiting=3)

    linux = {"poolName": "linux", "organizationURL": pipelines.url}
    gpu = linux | {"demands": "gpu"}
    cases = {
        "placeholder": Case(
            linux | {"demands": "java -gtVersion 21"}, "ok", '"template" is its placeholder'
        ),
        "parent": Case(linux | {"parent": "Template"}, "ok", 'its parent "template" is registered'),
        "parent-typo": Case(linux | {"parent": "tempalte"}, "error", 'did you mean "template"?'),
        "no-placeholder": Case(
            linux | {"demands": "java, gpu"}, "error", 'the closest, "template", lacks "gpu"'
        ),
        "managed": Case(gpu | {"manageAgents": "true"}, "ok", "will add its placeholder"),
        "warm": Case(gpu | {"warmJobs": "1"}, "ok", "never scales to zero"),
        "minimum": Case(gpu, "ok", "never scales to zero", spec={"minReplicaCount": 1}),
        "missing-pool": Case(linux | {"poolName": "gone"}, "error", "no agent pool"),
        "queue": Case({"queueName": "orders"}, "ok", "Service Bus can be read, and counts 3"),
        "missing-queue": Case({"queueName": "gone"}, "error", "does not exist"),
    }
    # All cases share one run of the command, because importing the SDKs is slow.
    manifests = tmp_path / "all.yaml"
    manifests.write_text(yaml.safe_dump_all(scaled_job(name, case) for name, case in cases.items()))
    config = tmp_path / "config.yaml"
    config.write_text("allowedHosts: [127.0.0.1]")
    environment = os.environ | {
        "AZP_TOKEN": TOKENS["read"],
        "SERVICEBUS_CONNECTION": bus.connection_string(),
    }

    output = await run(COMMAND, "check", "--live", manifests, config, env=environment, expect=1)

    assert_no_secret(output)
    for name, case in cases.items():
        findings = [line for line in output.splitlines() if f": ScaledJob {name}: triggers" in line]
        assert findings[-1].startswith(case.level)
        assert case.expected in findings[-1]
