"""Every comma ends an entry of `demands`, even one that was meant as a part of a value."""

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
def test_a_value_that_was_cut_at_a_comma_is_a_warning_with_the_way_out(
    check, key, text, first, second
):
    code, (finding, _) = check(scaled_job(**{key: text}))

    assert code == 0
    assert finding.startswith(f"warning: 0.yaml: ScaledJob agents: triggers[0]: {key}: ")
    assert f'"{first}" and "{second}"' in finding
    assert "parent" in finding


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
    code, findings = check(scaled_job(demands=text))

    assert (code, findings[:-1]) == (0, [])


def test_a_value_whose_rest_is_no_entry_at_all_is_an_error_with_the_way_out(check):
    code, (finding, _) = check(scaled_job(demands="owner -equals Acme, the build team"))

    assert code == 1
    assert "parent" in finding
