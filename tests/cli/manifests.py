"""This module builds the small manifests that the tests of `check` compare with values and each other."""

import yaml

POOL = {"poolName": "linux", "organizationURL": "https://dev.azure.com/acme"}
POOL_WITH_ENV_TOKEN = POOL | {"personalAccessTokenFromEnv": "TOKEN"}


def scaled_job(
    metadata,
    authentication=None,
    *,
    authentication_kind="TriggerAuthentication",
    name="agents",
    requests=None,
):
    """Return the YAML of a ScaledJob in the namespace `ci`, with one trigger of this scaler.

    The container has the environment variable TOKEN. If `authentication` is given, the YAML also
    holds a TriggerAuthentication with that spec, and the trigger refers to it.
    """
    trigger = {"type": "external", "metadata": {"scalerAddress": "scaler:9090"} | metadata}
    container = {"name": "a", "env": [{"name": "TOKEN"}], "resources": {"requests": requests or {}}}
    spec = {
        "rollout": {"strategy": "gradual"},
        "jobTargetRef": {"template": {"spec": {"containers": [container]}}},
        "triggers": [trigger],
    }
    objects = [{"kind": "ScaledJob", "metadata": {"name": name, "namespace": "ci"}, "spec": spec}]
    if authentication:
        trigger["authenticationRef"] = {"name": "a", "kind": authentication_kind}
        objects.append(
            {"kind": authentication_kind, "metadata": {"name": "a"}, "spec": authentication}
        )
    return yaml.safe_dump_all(objects)
