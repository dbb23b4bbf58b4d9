"""Reads the ScaledJobs for `replay` from the user's manifests.

A replay simulates one agent pool, so it uses only objects with an Azure Pipelines trigger, either the
built-in one or this scaler's. A built-in trigger gets the keys that `migrate` would add, and a
ScaledObject is replayed as the ScaledJob that `convert` would write. The keys that the report gives
to paste therefore apply to the output of those commands.

Manifests may hold much that a replay cannot simulate, such as budgets and other triggers. Each thing
that is left out gets a note, which is printed with the results.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scaler.config.fields import Fields
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import parse_trigger
from scaler.failure import ErrorKind, Failure
from scaler.manifests.convert_triggers import convert_scaling, is_pipelines_trigger
from scaler.manifests.files import read_files
from scaler.manifests.migration import needs_absorb
from scaler.manifests.objects import KedaObject, is_for_this_scaler, text_at, trigger_metadata
from scaler.replay.setups import SPEC_FIELDS, ReplayedScaledJob
from scaler.text import listed, printable, quoted


class _PoolTrigger(NamedTuple):
    metadata: Mapping[str, str]
    pool: str | int
    """The pool's name or id."""
    keys: frozenset[str]
    """The keys that the manifest sets, spelt as in the docs."""


def read_scaled_jobs(paths: Sequence[str]) -> tuple[tuple[ReplayedScaledJob, ...], list[str]]:
    """Return the ScaledJobs to replay, and notes on what the replay leaves out.

    Raise Failure if the manifests are invalid, have no such ScaledJob, or read several pools.
    """
    by_name: dict[str, ReplayedScaledJob] = {}
    notes: list[str] = []
    pools: set[str | int] = set()
    for file in read_files(paths):
        try:
            if file.problem and file.must_be_valid:
                raise Failure(ErrorKind.INVALID, file.problem)
            for manifest in file.scaled_jobs_and_objects:
                triggers = _pool_triggers(manifest)
                notes.extend(_notes_on_what_is_left_out(manifest, triggers))
                pools.update(trigger.pool for trigger in triggers)
                if triggers:
                    _add_scaled_job(by_name, manifest, triggers)
        except Failure as error:
            raise Failure(ErrorKind.INVALID, f"{file.label}: {error}") from None

    if not by_name:
        raise Failure(
            ErrorKind.INVALID,
            "the manifests have no ScaledJob with an Azure Pipelines trigger, nor a ScaledObject",
        )
    _require_one_pool(pools)
    if len({scaled_job.has_built_in_trigger for scaled_job in by_name.values()}) > 1:
        notes.append("Only some of the triggers are built-in ones. Today's row takes all to be.")

    unique_notes = list(dict.fromkeys(notes))
    return tuple(by_name.values()), unique_notes


def find_scaled_job(name: str, scaled_jobs: Sequence[ReplayedScaledJob]) -> int:
    """Return the index of the ScaledJob that a flag names, as NAME or as NAMESPACE/NAME."""
    wanted = name.strip().lower()
    names = [scaled_job.name for scaled_job in scaled_jobs]
    if wanted in names:
        return names.index(wanted)

    indexes = [index for index, full in enumerate(names) if full.endswith(f"/{wanted}")]
    if not indexes:
        raise ValueError(
            f"the manifests have no ScaledJob {quoted(wanted)}, only {listed(names, 10)}"
        )
    if len(indexes) > 1:
        raise ValueError(f"several ScaledJobs are called {quoted(wanted)}; write NAMESPACE/NAME")
    return indexes[0]


def _pool_triggers(manifest: KedaObject) -> list[_PoolTrigger]:
    """Return the object's triggers that read an agent pool."""
    if manifest.is_scaled_job:
        nodes = [
            node
            for node in manifest.triggers
            if is_for_this_scaler(node) or text_at(node, "type") == "azure-pipelines"
        ]
        all_metadata = [trigger_metadata(node) for node in nodes]
    elif any(is_pipelines_trigger(node) for node in manifest.triggers):
        all_metadata = [trigger.metadata for trigger in convert_scaling(manifest).triggers]
    else:
        return []

    triggers = []
    for metadata in all_metadata:
        trigger = parse_trigger(metadata, resolved=False)
        if isinstance(trigger.source, PipelinesSource):
            triggers.append(_PoolTrigger(metadata, trigger.source.pool, frozenset(trigger.keys)))
    return triggers


def _has_built_in_trigger(manifest: KedaObject) -> bool:
    return any(text_at(node, "type") == "azure-pipelines" for node in manifest.triggers)


def _keys_that_migrate_adds(manifest: KedaObject) -> dict[str, str]:
    """Return the keys that `migrate` adds to each trigger, as far as they affect a replay.

    `migrate` itself is not run, because it refuses YAML that it cannot edit safely.
    """
    if manifest.is_scaled_job and _has_built_in_trigger(manifest) and needs_absorb(manifest):
        return {"warmStrategy": "absorb"}
    return {}


def _notes_on_what_is_left_out(
    manifest: KedaObject, triggers: Sequence[_PoolTrigger]
) -> Iterator[str]:
    if not triggers:
        yield f"{manifest} is left out, as it has no Azure Pipelines trigger."
        return

    for trigger in triggers:
        for key in sorted(trigger.keys & {"share", "clusters"}):
            yield f"The key {key} is left out."
    if not manifest.is_scaled_job:
        yield (
            f"{manifest} is replayed as the ScaledJob that `convert` would write. If its agents run "
            "many builds each, add --reuse-agents."
        )
        yield from (f"{manifest}: {warning}." for warning in convert_scaling(manifest).warnings)
        return
    for key, value in _keys_that_migrate_adds(manifest).items():
        yield f"With this scaler, {manifest} starts from {key}: {value}, which `migrate` writes."
    if len(triggers) < len(manifest.triggers):
        yield f"The other triggers of {manifest} are left out."
    if text_at(manifest.node, "spec", "jobTargetRef", "parallelism") not in ("", "1"):
        yield f"Each Job of {manifest} is assumed to have one agent, whatever its parallelism."
    if manifest.strategy and manifest.strategy not in ("default", "accurate"):
        yield f"The row built-in uses the default scaling strategy in place of {manifest.strategy}."


def _add_scaled_job(
    by_name: dict[str, ReplayedScaledJob],
    manifest: KedaObject,
    triggers: Sequence[_PoolTrigger],
) -> None:
    """Add a ScaledJob. The same ScaledJob may appear twice, but only with the same settings."""
    scaled_job = _parse_scaled_job(manifest, triggers)
    if scaled_job.name in by_name and by_name[scaled_job.name] != scaled_job:
        raise Failure(
            ErrorKind.INVALID,
            f"{manifest} appears twice, with different settings; pass only one of the two",
        )
    by_name.setdefault(scaled_job.name, scaled_job)


def _parse_scaled_job(manifest: KedaObject, triggers: Sequence[_PoolTrigger]) -> ReplayedScaledJob:
    spec_values = {}
    for name in SPEC_FIELDS:
        text = text_at(manifest.node, "spec", name)
        if text:
            spec_values[name] = text

    spec = Fields(spec_values, [])
    added_keys = _keys_that_migrate_adds(manifest)
    scaled_job = ReplayedScaledJob(
        name=f"{manifest.namespace}/{manifest.name}" if manifest.namespace else manifest.name,
        triggers=tuple({**trigger.metadata, **added_keys} for trigger in triggers),
        minimum=spec.whole_number("minReplicaCount", 0),
        maximum=spec.optional_whole_number("maxReplicaCount"),
        interval=spec.whole_number("pollingInterval", 30, least=1),
        strategy=manifest.strategy or "default",
        has_built_in_trigger=_has_built_in_trigger(manifest),
    )
    if spec.problems:
        raise Failure(ErrorKind.INVALID, f"{manifest}: {spec.problems[0]}")
    if manifest.is_scaled_job:
        return scaled_job
    # The converted trigger has `warmJobs` in place of the minimum.
    return replace(
        scaled_job, minimum=0, scaled_object_minimum=scaled_job.minimum, has_built_in_trigger=False
    )


def _require_one_pool(pools: set[str | int]) -> None:
    """Raise Failure for two names or two ids. One name and one id may mean the same pool."""
    names = [pool for pool in pools if isinstance(pool, str)]
    ids = [pool for pool in pools if isinstance(pool, int)]
    if len(names) > 1 or len(ids) > 1:
        shown = printable(", ".join(sorted(str(pool) for pool in pools)))
        raise Failure(
            ErrorKind.INVALID,
            f"a replay covers one pool, but the manifests read {shown}; "
            "pass only the ScaledJobs of the pool that the builds came from",
        )
