"""Lists the keys that a trigger's metadata can have, and recognizes them as people type them.

The case of a key and spaces around it do not matter, and an empty value counts as not set. A key
that looks like a typo of a known key is an error, because ignoring it would silently drop a setting.
Any other unknown key is only reported. docs/reference/triggers.md says what each key means.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from scaler.config.fields import Fields, nearest
from scaler.failure import ErrorKind, Failure
from scaler.text import printable

MAX_TRIGGERS = 200
"""The most external triggers that a ScaledJob may have."""
MAX_KEYS = 100
MAX_CHARACTERS = 65_536
_MAX_SHOWN_KEY_LENGTH = 80

FROM_ENV = "FromEnv"
"""KEDA replaces the value of a key with this suffix by the environment variable that it names."""
LABEL = "triggerLabel"
"""This key has no effect. It only tells apart two triggers whose other keys are the same."""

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
    "prewarmNextStage",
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
"""A trigger with any of these keys is meant for this scaler, and not for another external one."""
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
"""These keys apply to both Service Bus and Azure Pipelines."""
_KEYS_WITHOUT_EFFECT = (
    "jobsToFetch",
    "fetchUnfinishedJobsOnly",
    "caseInsensitiveDemandsProcessing",
    "scaleOnInFlight",
    LABEL,
)
_KEYS_READ_BY_KEDA = (
    "scalerAddress",
    "enableTLS",
    "unsafeSsl",
    "tlsCertFile",
    "caCert",
    "tlsClientCert",
    "tlsClientKey",
)
_KEYS_BY_FOLDED_NAME = {
    key.casefold(): key
    for key in (
        *BUS_KEYS,
        *PIPELINES_KEYS,
        *COMMON_KEYS,
        *_KEYS_WITHOUT_EFFECT,
        *_KEYS_READ_BY_KEDA,
    )
}
_LIST_KEYS = ("demands", "capabilities", "clusters")

Signature: TypeAlias = frozenset[tuple[str, str]]


def signature(metadata: Mapping[str, str]) -> Signature:
    """Return the part of the metadata that identifies a trigger within its ScaledJob.

    A call from KEDA does not say which trigger it is for, so the scaler compares its metadata with
    that of the triggers in the cluster. The `FromEnv` keys are left out, because their values differ:
    the manifest has a variable's name, and the call has the variable's value.
    """
    return frozenset((key, value) for key, value in metadata.items() if not key.endswith(FROM_ENV))


def canonical_key(typed: str) -> str | None:
    """Return the documented spelling of a key, such as `poolID` for "poolid", or None if unknown."""
    return _KEYS_BY_FOLDED_NAME.get(typed.strip().casefold())


def from_env_hints(unknown_keys: Iterable[str]) -> str:
    """Return what to add to a message if a key such as `queueNameFromEnv` is among the unknown keys.

    People expect the suffix to work on every key, and then do not see why `queueName` is missing.
    """
    hints = ""
    for unknown_key in unknown_keys:
        key = canonical_key(unknown_key.removesuffix(FROM_ENV))
        if key:
            hints += f"; {unknown_key} is not supported, so write the value itself under {key}"
    return hints


def check_size(metadata: Mapping[str, str]) -> None:
    """Raise a Failure if the metadata has too many keys or characters."""
    if len(metadata) > MAX_KEYS:
        raise Failure(ErrorKind.INVALID, f"the metadata has more than {MAX_KEYS} keys")
    characters = sum(len(key) + len(value) for key, value in metadata.items())
    if characters > MAX_CHARACTERS:
        raise Failure(ErrorKind.INVALID, f"the metadata is longer than {MAX_CHARACTERS} characters")


def read_keys(metadata: Mapping[str, str]) -> tuple[Fields, tuple[str, ...]]:
    """Return the values under the documented spellings of their keys, and the unknown keys.

    A key that looks like a typo does not count as unknown. It is recorded as a mistake instead.
    """
    fields = Fields({}, [])
    unknown_keys = []
    for typed_key, typed_value in sorted(metadata.items()):
        key = canonical_key(typed_key)
        value = typed_value.strip()
        if _is_empty(key, value):
            continue

        shown_key = printable(typed_key[:_MAX_SHOWN_KEY_LENGTH])
        if key is None:
            intended_key = _intended_key(typed_key.strip())
            if intended_key:
                fields.reject(shown_key, f"unknown key; did you mean {intended_key}?")
            else:
                unknown_keys.append(shown_key)
        elif key.endswith(FROM_ENV) and not typed_key.endswith(FROM_ENV):
            fields.reject(shown_key, f"KEDA resolves only the exact suffix {FROM_ENV}; write {key}")
        elif key not in fields:
            fields.values[key] = value
        elif fields.values[key] != value:
            fields.reject(key, "is given twice, in two spellings and with different values")
    return fields, tuple(unknown_keys)


def _is_empty(key: str | None, value: str) -> bool:
    """Return whether a value counts as not set. A list of nothing but commas is empty too."""
    if key in _LIST_KEYS:
        return not value.replace(",", "").strip()
    return not value


def _intended_key(typed_key: str) -> str | None:
    """Return the known key of which `typed_key` is probably a typo, or None.

    Two edits can turn a short key into an unrelated word. So the letters that only one of the two
    words has are counted too, and may be at most a third of the key's length. For `cost` that allows
    one letter: `cots` (none) and `costs` (an s) are typos, but `host` (an h and a c) is not.
    """
    key = nearest(typed_key, _KEYS_BY_FOLDED_NAME.values())
    if key is None or key == LABEL:
        return None
    key_letters = Counter(key.casefold())
    typed_letters = Counter(typed_key.casefold())
    missing_letters = (key_letters - typed_letters).total()
    added_letters = (typed_letters - key_letters).total()
    if missing_letters + added_letters > len(key) // 3:
        return None
    return key
