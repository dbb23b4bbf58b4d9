"""These tests cover the warning about a demand whose value was cut at a comma.

Every comma ends an entry of `demands`, even a comma that was meant as a part of a value. The way
around that is the key `parent`, so each finding must mention it.
"""

import pytest
import yaml


def scaled_job(**keys):
    metadata = {
        "scalerAddress": "keda-azure-scaler.keda-azure-scaler.svc:9090",
        "poolName": "linux",
        "organizationURL": "https://dev.azure.com/acme",
        "personalAccessTokenFromEnv": "TOKEN",
    }
    triggers = [{"type": "external", "metadata": metadata | keys}]
    spec = {"rollout": {"strategy": "gradual"}, "triggers": triggers}
    return yaml.safe_dump({"kind": "ScaledJob", "metadata": {"name": "agents"}, "spec": spec})


@pytest.mark.parametrize("key", ["demands", "capabilities"])
@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("x -equals a,b", "x -equals a", "b"),
        ("x=a,b,c", "x=a", "b"),
        ("docker, sdk -EQUALS 6.0, 8.0", "sdk -EQUALS 6.0", "8.0"),
        ("gpu -equals a100,h100", "gpu -equals a100", "h100"),
        ("tfm -equals net6.0,net8.0", "tfm -equals net6.0", "net8.0"),
        ("v -equals 1.0,2.0-beta", "v -equals 1.0", "2.0-beta"),
        ("opts -equals -Xmx1g,-Xms1g", "opts -equals -Xmx1g", "-Xms1g"),
        ("tools -equals /opt/a,/opt/b", "tools -equals /opt/a", "/opt/b"),
        ("subject -equals CN=build,O=acme", "subject -equals CN=build", "O=acme"),
    ],
)
def test_a_value_that_was_cut_at_a_comma_is_a_warning_that_suggests_parent(
    check, key, text, first, second
):
    result = check(scaled_job(**{key: text}))

    assert result.exit_code == 0
    assert result.only_finding.startswith(
        f"warning: 0.yaml: ScaledJob agents: triggers[0]: {key}: "
    )
    assert f'"{first}" and "{second}"' in result.only_finding
    assert "parent" in result.only_finding


@pytest.mark.parametrize(
    "text",
    [
        "Agent.OS -equals Linux,docker",
        "java -equals 21,maven,go",
        "java=21,node=22",
        "os -equals linux,7zip",
        "os -equals linux,k8s",
        "Agent.OS -equals Linux,x64",
        "Agent.OS -equals Linux,c++",
        "os -equals linux,nvidia.com/gpu",
        "docker,r",
        "r,os -equals linux",
        "os -equals linux\nr",
        "sdk -gtVersion 8.0,r",
        "x -equals a,",
        "x -equals ${A},${B}",
    ],
)
def test_an_ordinary_list_gets_no_warning(check, text):
    result = check(scaled_job(demands=text))

    assert result.exit_code == 0
    assert result.findings == []


def test_a_cut_value_whose_rest_is_not_a_valid_entry_is_an_error_that_suggests_parent(check):
    result = check(scaled_job(demands="owner -equals Acme, the build team"))

    assert result.exit_code == 1
    assert "parent" in result.only_finding
