"""Posts events on ScaledJobs: the news of plans, and causes that have lasted."""

from collections.abc import Hashable, Iterator

import structlog

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube
from scaler.control import causes
from scaler.control.calls import Calls
from scaler.control.groups import Groups
from scaler.control.news import Event
from scaler.control.pool_triggers import pools_with_triggers
from scaler.control.registry import KnownScaledJob
from scaler.control.report import Unmatched
from scaler.failure import Failure
from scaler.plan.account.incidents import Reason
from scaler.plan.reading import SourceId, build_label
from scaler.text import printable

LASTING_SECONDS = 60
FORGOTTEN_SECONDS = 900
"""A cause that has been gone for this long is news again. Retries can be ten minutes apart."""
_CHECK_SECONDS = 20

log = structlog.get_logger()


async def post(clock: Clock, groups: Groups, kube: Kube) -> None:
    while True:
        scaled_job, reason, message = await groups.news.events.get()
        key = str(scaled_job.key)
        if reason == "BackOff":
            log.warning("backoff", scaled_job=key, why=message)
        elif reason == "SettingIgnored":
            log.warning("ignoring a setting", scaled_job=key, why=message)
        else:
            log.warning("a lasting cause", scaled_job=key, reason=reason, why=message)
        try:
            await actions.post_warning(kube, scaled_job, reason, printable(message), clock.now())
        except Failure as failure:
            log.warning("cannot post an event", why=failure.message)


async def tell_lasting_causes(clock: Clock, groups: Groups, calls: Calls) -> None:
    """Each once for a ScaledJob, however many pods or builds it has. Every lost build is told."""
    first_seen: dict[Hashable, float] = {}
    told: dict[Hashable, float] = {}
    while True:
        await clock.sleep(_CHECK_SECONDS)
        now, before, first_seen = clock.now(), first_seen, {}
        told = {cause: at for cause, at in told.items() if now - at < FORGOTTEN_SECONDS}
        ours = [known for known in groups.registry.scaled_jobs.values() if known.has_called]
        alone = (call for call in calls if not call.in_cluster)
        pools = pools_with_triggers(groups.registry, alone, now)
        refused = dict(causes.unmatched_builds(pools))
        found = ((known.spec, list(_causes(groups, known, refused))) for known in ours)
        for spec, own in found:
            for reason, message in own:
                is_loss = reason == Reason.LOST
                cause = (spec.uid, message if is_loss else reason)
                since = first_seen[cause] = before.get(cause, now)
                if cause not in told and (is_loss or now - since >= LASTING_SECONDS):
                    groups.news.events.put_nowait(Event(spec, reason, message))
                    told[cause] = now
                elif cause in told:
                    told[cause] = now


def _causes(
    groups: Groups,
    known: KnownScaledJob,
    unmatched: dict[SourceId, list[Unmatched]],
) -> Iterator[tuple[str, str]]:
    for incident in causes.incidents(groups, known.spec.key):
        if incident.reason:
            yield incident.reason, f"{incident.pod}: {incident.sentence}"
    reasons = set()
    for build, why in causes.why_waiting(groups, known.spec.key):
        if why.reason and why.reason not in reasons:
            reasons.add(why.reason)
            yield why.reason, f"{build_label(build)} waits: {why.text}"
    for trigger in known.triggers:
        if trigger.reading and unmatched.get(trigger.reading.id):
            entry = unmatched[trigger.reading.id][0]
            yield Reason.UNMATCHED, f"{entry.label} matches no ScaledJob of its pool: {entry.why}"
