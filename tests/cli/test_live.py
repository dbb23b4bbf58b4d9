"""`check --live`, with the real SDKs."""

import os

from tests.simulation.stand_ins.pipelines import TOKENS
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.client import assert_no_secret
from tests.support.commands import COMMAND, run


async def test_it_says_what_it_verified_and_what_is_missing(tmp_path, pipelines, bus):
    pool = pipelines.add_pool("linux", placeholder=False)
    pool.register("template", {"Java": "21.1"}, online=False)
    pool.register("running", {"gpu": ""})
    bus.queues["orders"] = Entity(waiting=3)
    agents = f"poolName: linux, organizationURL: '{pipelines.url}'"
    cases = [
        (f"{agents}, demands: java -gtVersion 21", "ok", '"template" is its placeholder'),
        (f"{agents}, parent: Template", "ok", 'its parent "template" is registered'),
        (f"{agents}, parent: tempalte", "error", 'did you mean "template"?'),
        (f"{agents}, demands: 'java, gpu'", "error", 'the closest, "template", lacks "gpu"'),
        (f"{agents}, demands: gpu, manageAgents: 'true'", "ok", "will add its placeholder"),
        (f"{agents}, demands: gpu, warmJobs: '1'", "ok", "never scales to zero"),
        (f"{agents}, demands: gpu}}}}], minReplicaCount: 1 #", "ok", "never scales to zero"),
        (agents.replace("linux", "gone"), "error", "no agent pool"),
        ("queueName: orders", "ok", "Service Bus can be read, and counts 3"),
        ("queueName: gone", "error", "does not exist"),
    ]
    head = "{type: external, authenticationRef: {name: a}, metadata: {scalerAddress: 's:1'"
    manifests = (
        f"kind: ScaledJob\nmetadata: {{name: case-{number}-}}\n"
        f"spec: {{triggers: [{head}, {keys}}}}}]\n  }}\n"
        for number, (keys, _, _) in enumerate(cases)
    )
    (tmp_path / "all.yaml").write_text("---\n".join(manifests))
    (tmp_path / "config.yaml").write_text("allowedHosts: [127.0.0.1]")
    environment = os.environ | {
        "AZP_TOKEN": TOKENS["read"],
        "SERVICEBUS_CONNECTION": bus.connection_string(),
    }
    text = await run(
        COMMAND, "check", "--live", *tmp_path.glob("*.yaml"), env=environment, expect=1
    )
    assert_no_secret(text)
    for number, (_, level, words) in enumerate(cases):
        *_, last = (line for line in text.splitlines() if f"case-{number}-: triggers" in line)
        assert last.startswith(level) and words in last
