"""Reads the ScaledJobs for `replay` from the user's manifests.

A replay simulates one agent pool, so it uses only ScaledJobs with an Azure Pipelines trigger, either
the built-in one or this scaler's. Manifests may hold much that a replay cannot simulate, such as
budgets and other triggers. Each thing that is left out gets a note, which is printed with the results.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scaler.config.fields import Fields
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import parse_trigger
from scaler.failure import ErrorKind, Failure
from scaler.manifests.files import read_files
from scaler.manifests.objects import Object, is_ours, text_at, trigger_metadata
from scaler.replay.setups import SPEC_FIELDS, Kind
from scaler.text import printable


class _PoolTrigger(NamedTuple):
    metadata: Mapping[str, str]
    pool: str | int
    """The pool's name or id."""
    ignored_keys: list[str]


def read_scaled_jobs(paths: Sequence[str]) -> tuple[tuple[Kind, ...], list[str]]:
    """Return the ScaledJobs to replay, and notes on what the replay leaves out.

    Raise Failure if the manifests are invalid, have no such ScaledJob, or read several pools.
    """
    kinds_by_name: dict[str, Kind] = {}
    notes: list[str] = []
    pools: set[str | int] = set()
    for file in read_files(paths):
        try:
            if file.problem and file.matters:
                raise Failure(ErrorKind.INVALID, file.problem)
            for manifest in file.scaled:
                triggers = _pool_triggers(manifest)
                notes.extend(_notes_on_what_is_left_out(manifest, triggers))
                pools.update(trigger.pool for trigger in triggers)
                if triggers:
                    _add_scaled_job(kinds_by_name, manifest, triggers)
        except Failure as error:
            raise Failure(ErrorKind.INVALID, f"{file.label}: {error}") from None

    if not kinds_by_name:
        raise Failure(
            ErrorKind.INVALID, "the manifests have no ScaledJob with an Azure Pipelines trigger"
        )
    _require_one_pool(pools)

    unique_notes = list(dict.fromkeys(notes))
    return tuple(kinds_by_name.values()), unique_notes


def _pool_triggers(manifest: Object) -> list[_PoolTrigger]:
    """Return the triggers of a ScaledJob that read an agent pool. A ScaledObject gives none."""
    if not manifest.is_job:
        return []

    triggers = []
    for node in manifest.triggers:
        if not is_ours(node) and text_at(node, "type") != "azure-pipelines":
            continue
        metadata = trigger_metadata(node)
        trigger = parse_trigger(metadata, resolved=False)
        if isinstance(trigger.source, PipelinesSource):
            ignored_keys = sorted(trigger.keys & {"share", "clusters"})
            triggers.append(_PoolTrigger(metadata, trigger.source.pool, ignored_keys))
    return triggers


def _notes_on_what_is_left_out(manifest: Object, triggers: Sequence[_PoolTrigger]) -> Iterator[str]:
    if not triggers:
        yield f"{manifest} is left out, as it is not a ScaledJob with an Azure Pipelines trigger."
        return

    for trigger in triggers:
        for key in trigger.ignored_keys:
            yield f"The key {key} is left out."
    if len(triggers) < len(manifest.triggers):
        yield f"The other triggers of {manifest} are left out."
    if text_at(manifest.node, "spec", "jobTargetRef", "parallelism") not in ("", "1"):
        yield f"Each Job of {manifest} is assumed to have one agent, whatever its parallelism."
    if manifest.strategy and manifest.strategy not in ("default", "accurate"):
        yield f"The row built-in uses the default scaling strategy in place of {manifest.strategy}."


def _add_scaled_job(
    kinds_by_name: dict[str, Kind], manifest: Object, triggers: Sequence[_PoolTrigger]
) -> None:
    """Add a ScaledJob. The same ScaledJob may appear twice, but only with the same settings."""
    kind = _parse_scaled_job(manifest, triggers)
    if kind.name in kinds_by_name and kinds_by_name[kind.name] != kind:
        raise Failure(
            ErrorKind.INVALID,
            f"{manifest} appears twice, with different settings; pass only one of the two",
        )
    kinds_by_name.setdefault(kind.name, kind)


def _parse_scaled_job(manifest: Object, triggers: Sequence[_PoolTrigger]) -> Kind:
    spec_values = {}
    for name in SPEC_FIELDS:
        text = text_at(manifest.node, "spec", name)
        if text:
            spec_values[name] = text

    spec = Fields(spec_values, [])
    kind = Kind(
        name=f"{manifest.name} {manifest.namespace or ''}",
        triggers=tuple(trigger.metadata for trigger in triggers),
        minimum=spec.whole("minReplicaCount", 0),
        maximum=spec.optional_whole("maxReplicaCount"),
        interval=spec.whole("pollingInterval", 30, least=1),
        strategy=manifest.strategy or "default",
    )
    if spec.problems:
        raise Failure(ErrorKind.INVALID, f"{manifest}: {spec.problems[0]}")
    return kind


def _require_one_pool(pools: set[str | int]) -> None:
    """Raise Failure for two names or two ids. One name and one id may mean the same pool."""
    names = [pool for pool in pools if isinstance(pool, str)]
    ids = [pool for pool in pools if isinstance(pool, int)]
    if len(names) > 1 or len(ids) > 1:
        listed = printable(", ".join(sorted(str(pool) for pool in pools)))
        raise Failure(
            ErrorKind.INVALID,
            f"a replay covers one pool, but the manifests read {listed}; "
            "pass only the ScaledJobs of the pool that the builds came from",
        )
