"""Lists every trigger that reads a pool, so that a report on its builds overlooks none of them.

The plan knows only the triggers that work. To say why a build waits, we also need those that
fail, those of ScaledObjects, and KEDA's built-in triggers in a pool that is only half migrated.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from scaler.control.calls import Call, current_calls
from scaler.control.registry import Registry, names_pool, newest
from scaler.failure import Failure
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.settings import TriggerSettings


class PoolTrigger(NamedTuple):
    owner: Key
    settings: TriggerSettings
    failure: Failure | None = None
    is_alone: bool = False
    """Its calls are answered without a look at its Jobs, as those of a ScaledObject are."""
    is_built_in: bool = False


def pools_with_triggers(
    registry: Registry | None, calls: Iterable[Call], now: float
) -> Iterator[tuple[Reading, list[PoolTrigger]]]:
    """Yield the newest reading of each pool that can be read. `calls` are those answered alone."""
    readings = []
    by_pool: dict[SourceId, list[PoolTrigger]] = defaultdict(list)
    for call in chain(*current_calls(calls).values()):
        if call.alone:
            _, reading = call.alone
            rule = call.trigger.source.settings
            by_pool[reading.id].append(PoolTrigger(call.key, rule, call.failure, is_alone=True))
            readings += [] if call.failure else [reading]

    never_read = []
    for known in registry.scaled_jobs.values() if registry else ():
        readings += known.readings(now)
        for trigger in known.triggers:
            if trigger.parsed is None:
                continue
            entry = PoolTrigger(known.spec.key, trigger.parsed.source.settings, trigger.failure)
            if trigger.reading:
                by_pool[trigger.reading.id].append(entry)
            else:
                never_read.append((known, trigger, entry))

    built_in = registry.built_in_triggers if registry else {}
    for pool in newest(readings).values():
        if not isinstance(pool.id, PoolId):
            continue
        triggers = by_pool[pool.id]
        if pool.waiting:
            triggers += [
                entry for known, trigger, entry in never_read if known.reads(trigger, pool)
            ]
            triggers += [
                PoolTrigger(key, source.settings, is_built_in=True)
                for key, sources in built_in.items()
                for source in sources
                if names_pool(source, source.url, pool)
            ]
        yield pool, triggers
