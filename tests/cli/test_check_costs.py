"""These tests cover the warning that a ScaledJob would get another ScaledJob's work by accident."""

import pytest

from tests.cli.manifests import POOL_WITH_ENV_TOKEN, scaled_job

CPU_BY_SIZE = {"small": "500m", "large": 8}
TRIGGER_TYPE_BY_COMMAND = {"check": "external", "migrate": "azure-pipelines"}

both_commands = pytest.mark.parametrize("command_name", TRIGGER_TYPE_BY_COMMAND)
both_matching_keys = pytest.mark.parametrize("matching_key", ["demands", "parent"])


def small_and_large_agents(command_name, matching_key, cost_by_size=None):
    """Return the files of two ScaledJobs on one pool, which can both run a build without demands."""
    files = {}
    for size, cpu in CPU_BY_SIZE.items():
        metadata = POOL_WITH_ENV_TOKEN | {matching_key: size}
        if cost_by_size:
            metadata["cost"] = cost_by_size[size]
        manifest = scaled_job(metadata, name=f"linux-{size}", requests={"cpu": cpu})
        files[f"{size}.yaml"] = manifest.replace("external", TRIGGER_TYPE_BY_COMMAND[command_name])
    return files


@both_commands
@both_matching_keys
def test_equal_costs_get_a_warning_that_names_the_winner_and_proposes_costs(
    command, command_name, matching_key
):
    files = small_and_large_agents(command_name, matching_key)

    result = command(command_name, ".", files=files)

    assert (
        "ci/linux-small: triggers[0]: cost: ties with ScaledJob ci/linux-large, which wins by its "
        "name and gets the work that both match; by the pods' requests, give "
        'linux-small cost: "1", linux-large cost: "2"\n'
    ) in result.output


@both_commands
@both_matching_keys
def test_the_proposed_costs_get_no_warning(command, command_name, matching_key):
    files = small_and_large_agents(command_name, matching_key, {"small": "1", "large": "2"})

    result = command(command_name, ".", files=files)

    assert "triggers[0]: cost" not in result.output


def test_larger_pods_that_win_by_the_default_cost_get_a_warning(check):
    # The default cost is the number of demands, which is 0 for `gpu` and 1 for `small`.
    gpu = scaled_job(POOL_WITH_ENV_TOKEN, name="gpu", requests={"nvidia.com/gpu": 1})
    small = scaled_job(POOL_WITH_ENV_TOKEN | {"demands": "go"}, name="small", requests={"cpu": 16})

    result = check(gpu, small)

    assert "ci/gpu, with larger pods, wins by its fewer demands" in result.findings[0]


def test_equal_costs_on_a_queue_get_a_warning(check):
    metadata = {"queueName": "q", "connectionFromEnv": "TOKEN", "cost": "1"}

    result = check(scaled_job(metadata, name="b"), scaled_job(metadata, name="a"))

    assert "ties with ScaledJob ci/a," in result.findings[0]
