"""Parses the values of `replay --try`, each of which adds one row with changed settings.

A value is a list such as `warmJobs=2,idleTimeoutSeconds=60`, which applies to every ScaledJob. With a
name in front, as in `gpu:warmJobs=2`, it applies to that one. The list cannot simply be split at commas,
because values have commas and equals signs too, as in `demands=go,os=linux`. So a comma starts a new
pair only if a known key and `=` follow it.
"""

import re
from collections.abc import Mapping, Sequence

from scaler.cli.replay_manifests import find_scaled_job
from scaler.config.fields import nearest
from scaler.config.keys import COMMON_KEYS, PIPELINES_KEYS, canonical_key
from scaler.config.trigger import parse_trigger
from scaler.failure import ErrorKind, Failure
from scaler.replay.setups import SPEC_FIELDS, ReplayedScaledJob, Setup
from scaler.text import quoted

_BUDGET_AND_CLUSTER_KEYS = {"share", "priorityClass", "clusters", "takeoverSeconds"}

_KEYS_WITH_PAIRS_AS_VALUES = ("demands", "capabilities")
"""The values of these keys are lists whose entries may look like `NAME=VALUE`."""

_MIN_LENGTH_OF_A_TYPO = 5
"""A shorter name, such as `os`, is more likely a demand than a misspelt key."""


def parse_try(text: str, scaled_jobs: Sequence[ReplayedScaledJob]) -> Setup:
    """Return the ScaledJobs with the changes of one `--try`. Raise Failure if these are invalid."""
    changed = list(scaled_jobs)
    try:
        named = re.fullmatch(r"([^=,:]+):(.*)", text, re.DOTALL)
        changes = _parse_pairs(named[2] if named else text)
        indexes = [find_scaled_job(named[1], scaled_jobs)] if named else range(len(scaled_jobs))
        for index in indexes:
            changed[index] = scaled_jobs[index].with_keys(changes)
        _check_changes(changes, [changed[index] for index in indexes])
    except (Failure, ValueError) as error:
        raise Failure(ErrorKind.INVALID, f"--try {quoted(text)}: {error}") from None
    return Setup(text, tuple(changed))


def _check_changes(changes: Mapping[str, str], changed: Sequence[ReplayedScaledJob]) -> None:
    """Raise an error if a changed trigger is invalid, or if a change would have no effect."""
    triggers = [
        parse_trigger(metadata, resolved=False)
        for scaled_job in changed
        for metadata in scaled_job.triggers
    ]

    unsupported_keys = sorted(changes.keys() & _BUDGET_AND_CLUSTER_KEYS)
    if unsupported_keys:
        raise ValueError(f"{unsupported_keys[0]}: a replay does not simulate budgets or clusters")

    all_settings = [trigger.scaled_job_settings for trigger in triggers]
    has_spares_to_cap = any(
        settings.target_wait_seconds or settings.prewarm_next_stage for settings in all_settings
    )
    if "maxWarmJobs" in changes and not has_spares_to_cap:
        raise ValueError("maxWarmJobs: has no effect without targetWaitSeconds or prewarmNextStage")


def _parse_pairs(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    current_key = None
    for part in text.split(","):
        name, equals_sign, value = part.partition("=")
        key = _known_key(name) if equals_sign else None
        if key:
            current_key = key
            values[key] = value
            continue

        # This part continues the value of the previous key, unless it is a mistake.
        looks_like_pair = bool(equals_sign and re.fullmatch(r" *\w+ *", name))
        if looks_like_pair:
            _reject_misspelt_key(name)
        if current_key is None or (
            looks_like_pair and current_key not in _KEYS_WITH_PAIRS_AS_VALUES
        ):
            raise ValueError(f"{quoted(part)} is not a trigger's KEY=VALUE, such as warmJobs=2")
        values[current_key] += f",{part}"
    return {key: value.strip() for key, value in values.items()}


def _known_key(name: str) -> str | None:
    """Return the proper spelling of a trigger key or a field of the spec, or None for other names."""
    for field in SPEC_FIELDS:
        if field.casefold() == name.strip().casefold():
            return field
    return canonical_key(name)


def _reject_misspelt_key(name: str) -> None:
    """Raise ValueError if the name is close to a known key."""
    suggestion = nearest(name.strip(), [*SPEC_FIELDS, *COMMON_KEYS, *PIPELINES_KEYS])
    if suggestion and len(name.strip()) >= _MIN_LENGTH_OF_A_TYPO:
        raise ValueError(f"{quoted(name.strip())} is not a known key; did you mean {suggestion}?")
