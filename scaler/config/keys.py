"""The keys of a trigger's metadata, and how typed keys are mapped onto them."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from scaler.config.fields import Fields, nearest
from scaler.failure import ErrorKind, Failure
from scaler.text import printable

MAX_TRIGGERS = 200
MAX_KEYS = 100
MAX_CHARACTERS = 65_536

FROM_ENV = "FromEnv"
LABEL = "triggerLabel"
"""Means nothing, and so tells two triggers apart that are otherwise alike."""

BUS_KEYS = (
    "queueName",
    "topicName",
    "subscriptionName",
    "connectionFromEnv",
    "messageCount",
    "sessionCount",
    "activationMessageCount",
    "useRegex",
    "operation",
    "namespace",
    "cloud",
    "endpointSuffix",
    "receiveMode",
)
PIPELINES_KEYS = (
    "poolName",
    "poolID",
    "organizationURL",
    "organizationURLFromEnv",
    "personalAccessTokenFromEnv",
    "targetPipelinesQueueLength",
    "activationTargetPipelinesQueueLength",
    "demands",
    "parent",
    "requireAllDemands",
    "requireAllDemandsAndIgnoreOthers",
    "demandsMatch",
    "capabilities",
    "agentNamePattern",
    "clusters",
    "takeoverSeconds",
    "idleTimeoutSeconds",
    "agentTimeoutSeconds",
    "targetWaitSeconds",
    "maxWarmJobs",
    "manageAgents",
)
SOURCE_KEYS = (
    "connectionRef",
    "connectionFromEnv",
    "subscriptionName",
    "poolName",
    "poolID",
    "organizationURL",
)
"""Those that tell a trigger of ours from one of another external scaler."""
COMMON_KEYS = (
    "warmStrategy",
    "minReplicaCount",
    "warmJobs",
    "warmSchedule",
    "timeZone",
    "startupSeconds",
    "connectionRef",
    "cost",
    "share",
    "priorityClass",
)
_WITHOUT_EFFECT = (
    "jobsToFetch",
    "fetchUnfinishedJobsOnly",
    "caseInsensitiveDemandsProcessing",
    "scaleOnInFlight",
    LABEL,
)
_KEDAS_OWN = (
    "scalerAddress",
    "enableTLS",
    "unsafeSsl",
    "tlsCertFile",
    "caCert",
    "tlsClientCert",
    "tlsClientKey",
)
_KNOWN = {
    key.casefold(): key
    for key in (*BUS_KEYS, *PIPELINES_KEYS, *COMMON_KEYS, *_WITHOUT_EFFECT, *_KEDAS_OWN)
}
_LISTS = ("demands", "capabilities", "clusters")

Signature: TypeAlias = frozenset[tuple[str, str]]


def signature(metadata: Mapping[str, str]) -> Signature:
    """What a call and the trigger in the cluster have in common: all but the `FromEnv` keys."""
    return frozenset(item for item in metadata.items() if not item[0].endswith(FROM_ENV))


def proper_key(typed: str) -> str | None:
    return _KNOWN.get(typed.strip().casefold())


def check_size(metadata: Mapping[str, str]) -> None:
    if len(metadata) > MAX_KEYS:
        raise Failure(ErrorKind.INVALID, f"the metadata has more than {MAX_KEYS} keys")
    if sum(len(key) + len(value) for key, value in metadata.items()) > MAX_CHARACTERS:
        raise Failure(ErrorKind.INVALID, f"the metadata is longer than {MAX_CHARACTERS} characters")


def read_keys(metadata: Mapping[str, str]) -> tuple[Fields, tuple[str, ...]]:
    """The values under their proper keys, and the keys that mean nothing here."""
    fields = Fields({}, [])
    unknown = []
    for typed, text in sorted(metadata.items()):
        shown, value = printable(typed[:80]), text.strip()
        key = proper_key(typed)
        if not value or (key in _LISTS and not value.replace(",", "").strip()):
            continue
        if key is None:
            if meant := _meant(typed.strip()):
                fields.reject(shown, f"unknown key; did you mean {meant}?")
            else:
                unknown.append(shown)
        elif key.endswith(FROM_ENV) and not typed.endswith(FROM_ENV):
            fields.reject(shown, f"KEDA resolves only the exact suffix {FROM_ENV}; write {key}")
        elif fields.values.setdefault(key, value) != value:
            fields.reject(key, "is given twice, in two spellings and with different values")
    return fields, tuple(unknown)


def _meant(typed: str) -> str | None:
    """The key that was misspelt. A short one allows less: `cots` is `cost`, and `host` is not."""
    key = nearest(typed, _KNOWN.values())
    if key is None or key == LABEL:
        return None
    ours, theirs = Counter(key.casefold()), Counter(typed.casefold())
    other_letters = (ours - theirs).total() + (theirs - ours).total()
    return key if other_letters <= len(key) // 3 else None
