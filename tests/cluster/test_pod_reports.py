"""The texts that tell a user why a pod does not start or how it ended.

They must name the container that is to blame, and must never repeat a secret.
"""

import pytest

from tests.cluster.manifests import pod, record_of


def test_the_query_of_a_signed_url_is_left_out():
    message = 'GET "https://blobs.example/layer?sig=hunter2&se=1": 403'
    pull_failed = {"state": {"waiting": {"reason": "ErrImagePull", "message": message}}}

    record = record_of(pod("Pending", pull_failed))

    assert record.obstacle.text == 'GET "https://blobs.example/layer?...": 403'


def test_the_termination_message_of_a_container_is_left_out():
    exited = {"state": {"terminated": {"exitCode": 2, "message": "TOKEN=hunter2"}}}

    record = record_of(pod("Failed", exited))

    assert record.end.text == "its container exited with code 2"


AGENT_STATES = {
    "the agent runs": ({"running": {}}, None),
    "the agent has exited": (
        {"terminated": {"exitCode": 1}},
        'its container "agent" exited with code 1',
    ),
    "the agent has not started": (
        {"waiting": {}},
        'its container "init" was killed for lack of memory (exit code 137)',
    ),
}


@pytest.mark.parametrize("state_field", ["state", "lastState"])
@pytest.mark.parametrize(("agent_state", "expected_text"), AGENT_STATES.values(), ids=AGENT_STATES)
def test_an_init_container_is_blamed_only_until_the_agent_starts(
    state_field, agent_state, expected_text
):
    out_of_memory = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    agent = {"name": "agent", "state": agent_state}
    init = {"name": "init", state_field: out_of_memory}

    end = record_of(pod("Pending", agent, init_statuses=[init])).end

    text = end.text if end else None
    assert text == expected_text
