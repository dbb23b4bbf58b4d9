"""Decides how many spares one ScaledJob needs for the next stages of the runs under way.

Suppose that a job usually takes at least 10 minutes and has 12 followers, and that the lead is 90 s.
Its 12 spares are then due once it has run for 8.5 minutes, so that they are online when it ends. They
stay due until its followers have come, or 15 s have passed since its end, or it has run for twice its
longest remembered duration and so seems to hang. A spare that is no longer due is an idle agent
like any other.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scaler.plan.next_stage.followers import RunsByStep, Usual, usual
from scaler.plan.next_stage.state import NextStage, StepId, StepSpares
from scaler.plan.next_stage.steps import FOLLOWER_SECONDS, Step
from scaler.plan.reading import build_label
from scaler.plan.scaled_job import Key
from scaler.text import counted

_MAX_NOTES = 3


class Situation(NamedTuple):
    """What the decision for one ScaledJob depends on, apart from the steps."""

    now: float
    scaled_job: Key
    followers: RunsByStep
    lead: int
    builds_with_starting_job: Container[int]
    max_spares: int
    existing_spares: int
    """How many spares have a Job already."""
    is_first_cluster: Callable[[int], bool]
    """Says whether this cluster comes first for the build with some id."""


def decide_spares(
    steps: Sequence[Step], situation: Situation, previous: NextStage
) -> tuple[NextStage, list[float]]:
    """Return the ScaledJob's spares, and the queue times of new followers that had one in time."""
    by_step = {}
    notes = []
    foreseen: list[float] = []
    later_due_times = []
    total = 0

    for step in steps:
        step_id = StepId(step.key, step.builds[0].id)
        earlier = previous.by_step.get(step_id)
        spares = None
        if step.end is None:
            spares, due_at = _before_the_end(step, earlier, situation)
            if due_at is not None:
                later_due_times.append(due_at)
        elif earlier is not None:
            spares = _after_the_end(step, step.end.latest, earlier, situation)
        if spares is None:
            continue

        # All spares of a step start in one cluster, so that several clusters do not multiply them.
        wanted = spares.wanted if situation.is_first_cluster(step.builds[0].id) else 0
        wanted = min(wanted, situation.max_spares - total)
        existing = situation.existing_spares - total
        by_step[step_id] = _with_updated_counts(step, spares, wanted, existing)
        total += wanted
        if earlier:
            foreseen += _newly_foreseen(step, earlier, by_step[step_id], situation)
        if wanted:
            notes.append(_note(step, by_step[step_id]))

    earlier_spares = [previous.by_step[key] for key in by_step if key in previous.by_step]
    started_before = sum(spares.started for spares in earlier_spares)
    used_before = sum(spares.used for spares in earlier_spares)
    next_stage = NextStage(
        spares=total,
        notes=_shortened(notes),
        by_step=by_step,
        next_due_at=min(later_due_times, default=None),
        newly_started=sum(spares.started for spares in by_step.values()) - started_before,
        newly_used=sum(spares.used for spares in by_step.values()) - used_before,
    )
    return next_stage, foreseen


def _before_the_end(
    step: Step, earlier: StepSpares | None, situation: Situation
) -> tuple[StepSpares | None, float | None]:
    """Return the spares of an unfinished step, and when they will be due if that is still to come."""
    now = situation.now
    none_wanted = None if earlier is None else replace(earlier, wanted=0)
    usually = _usual_of(step, situation)
    if usually is None:
        return none_wanted, None

    started_at = step.started_at
    if waiting_ids := step.waiting_ids():
        if not all(build_id in situation.builds_with_starting_job for build_id in waiting_ids):
            return none_wanted, None
        started_at = None

    running_seconds = 0 if started_at is None else now - started_at
    # A job that usually takes 2 s does not hang after 5 s, so every step gets at least one lead.
    if running_seconds > max(2 * usually.longest_seconds, situation.lead):
        return none_wanted, None
    if running_seconds + situation.lead < usually.seconds:
        due_at = None if started_at is None else started_at + usually.seconds - situation.lead
        return none_wanted, due_at

    spares = earlier or StepSpares(due_since=now, expected=usually.followers)
    return replace(spares, expected=usually.followers, wanted=usually.followers), None


def _usual_of(step: Step, situation: Situation) -> Usual | None:
    """Return what the step usually does. For a stage, leave out what its jobs predict already.

    If one job of a stage nearly always ends last, both that job and the stage have learnt the same
    followers, which must not get spares twice.
    """
    usually = usual(situation.followers.get(step.key, ()))
    if usually is None or not step.is_stage:
        return usually

    followers = usually.followers
    for build in step.builds:
        is_over = build.end and situation.now > build.end.latest + FOLLOWER_SECONDS
        usually_of_job = usual(situation.followers.get(build.key, ()))
        if usually_of_job and not is_over:
            followers -= usually_of_job.followers
    return usually._replace(followers=followers) if followers > 0 else None


def _after_the_end(
    step: Step, ended_at: float, earlier: StepSpares, situation: Situation
) -> StepSpares:
    """Keep the spares for the followers that may still come, so that they are not removed now."""
    arrived = min(earlier.expected, len(step.followers_for(situation.scaled_job)))
    # A counter must never fall, although an exact end may give a follower to another step.
    arrived = max(arrived, earlier.arrived)

    wanted = 0
    if situation.now <= ended_at + FOLLOWER_SECONDS:
        wanted = min(earlier.wanted, earlier.expected - arrived)
    return replace(earlier, wanted=wanted, arrived=arrived)


def _with_updated_counts(step: Step, spares: StepSpares, wanted: int, existing: int) -> StepSpares:
    """`existing` is the number of spares that have a Job, less those that other steps want."""
    started = max(spares.started, min(wanted, existing))

    # The spares of a job that hangs are removed. If its followers come after all, they use none.
    gone = spares.gone
    if step.end is None and not spares.arrived:
        gone = 0 if wanted else max(0, started - max(0, existing))
    return replace(spares, wanted=wanted, started=started, gone=gone)


def _newly_foreseen(
    step: Step, earlier: StepSpares, spares: StepSpares, situation: Situation
) -> Iterator[float]:
    """Yield the queue time of each new follower whose spare was due at least half a lead before.

    If a cap or a budget allowed only 4 spares for 12 followers, the other 8 are left to the forecast.
    """
    if situation.is_first_cluster(step.builds[0].id):
        with_spare = spares.used
    else:
        # The spares are in another cluster, which is assumed to have the same limits as this one.
        with_spare = min(spares.arrived, situation.max_spares)

    followers = step.followers_for(situation.scaled_job)
    for follower in followers[earlier.arrived : with_spare]:
        was_in_time = follower.queued_at - spares.due_since >= situation.lead / 2
        if was_in_time and situation.is_first_cluster(follower.id):
            yield follower.queued_at


def _note(step: Step, spares: StepSpares) -> str:
    subject = build_label(step.builds[0])
    if step.is_stage:
        subject = f"the stage of {subject}"
    verb = "usually ends about now" if step.end is None else "has just ended"
    followers = counted(spares.expected, "build")
    return f"{counted(spares.wanted, 'spare')}: {subject} {verb}, and is followed by {followers}"


def _shortened(notes: Sequence[str]) -> tuple[str, ...]:
    if len(notes) <= _MAX_NOTES:
        return tuple(notes)
    others = counted(len(notes) - _MAX_NOTES, "more build")
    return (*notes[:_MAX_NOTES], f"further spares for the followers of {others}")
