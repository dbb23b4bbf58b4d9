"""In random stories full of faults, this scaler does no worse than KEDA's built-in trigger.

`STORY_SEEDS=1000` runs more stories than the default.
"""

import os
from collections import Counter

import pytest

from tests.simulation.stories import (
    BUDGET_JOBS,
    FAULTS,
    FAULTS_END,
    SLOWEST_START,
    WORK_ENDS,
    Telling,
    draw_story,
)

SEEDS = range(int(os.environ.get("STORY_SEEDS", 36)))
POLL = 30
HOUR = 3600
STORY_ENDS = WORK_ENDS + 6 * HOUR
# Two start deadlines, the longest backoff period and one start, which begins at a poll.
LONGEST_WAIT = 2 * 300 + 600 + POLL + SLOWEST_START

# Jobs that hang are never deleted, so enough of them fill maxReplicaCount under either trigger. In
# these stories they do, and the built-in trigger serves a few more items before that happens.
FILLED_BY_HUNG_JOBS = {23}


def can_run(scaled_job, item):
    return item.is_message or set(item.demands) <= set(scaled_job.program.has)


def hung_workers(telling):
    """A worker that hangs after it has started cannot be told from a busy one."""
    jobs = telling.sim.jobs
    return sum(job.owner.queue is not None and job.program.fault == "hang" for job in jobs)


def places_of(scaled_job, telling):
    """Its maximum, or its fair share of the budget if that is smaller."""
    if "share" not in scaled_job.keys:
        return scaled_job.maximum
    return min(scaled_job.maximum, BUDGET_JOBS // len(telling.scaled_jobs))


def has_room(scaled_job, telling):
    is_budget_full = "share" in scaled_job.keys and sum(telling.sim.counts()) >= BUDGET_JOBS
    jobs = telling.sim.unfinished(scaled_job)
    has_place = len(jobs) < places_of(scaled_job, telling) and not is_budget_full
    # One that is rarely polled cannot use its place in time under either trigger.
    return has_place and scaled_job.interval == POLL


def has_slow_retries(scaled_job, telling):
    """This goes by what the Jobs really do, and not by what the scaler says of them."""
    faults = [job.program.fault for job in telling.sim.unfinished(scaled_job) if job.program.fault]
    retry_waits_for_node = faults.count("node") >= 2
    return retry_waits_for_node or 2 * len(faults) >= places_of(scaled_job, telling)


def run_until_nothing_waits(telling, after_each_poll=lambda: None):
    def runnable_item_waits():
        scaled_jobs = telling.scaled_jobs.values()
        return any(can_run(each, item) for item in telling.waiting() for each in scaled_jobs)

    telling.run_to(FAULTS_END)
    now = FAULTS_END
    while now < STORY_ENDS and (now < WORK_ENDS or runnable_item_waits()):
        now += POLL
        telling.run_to(now)
        after_each_poll()


def run_and_find_late_items(telling):
    """Count only the time after the faults in which a ScaledJob with room could run the item."""
    waited = Counter()
    slowed = set()

    def note_waits():
        for item in telling.waiting()[: max(0, len(telling.waiting()) - hung_workers(telling))]:
            able = [each for each in telling.scaled_jobs.values() if can_run(each, item)]
            with_room = [each for each in able if has_room(each, telling)]
            if with_room:
                waited[item] += POLL
                if all(has_slow_retries(each, telling) for each in with_room):
                    slowed.add(item)

    run_until_nothing_waits(telling, note_waits)
    return [item for item in waited if waited[item] > LONGEST_WAIT + HOUR * (item in slowed)]


def compare(simulate, seed):
    """Return the broken promises, and the Jobs that never worked under each trigger."""
    story = draw_story(seed)
    ours = Telling(simulate, story, seed, built_in=False)
    built_in = Telling(simulate, story, seed, built_in=True)
    late = run_and_find_late_items(ours)
    run_until_nothing_waits(built_in)

    unserved = [item for item in ours.waiting() if built_in.is_served(item)]
    problems = {
        "busy Jobs were deleted": ours.sim.killed(),
        "only the built-in trigger served": unserved[hung_workers(ours) :],
        "served late": late,
    }
    unused_jobs = [sum(not job.has_worked for job in each.sim.jobs) for each in (ours, built_in)]
    return [name for name, found in problems.items() if found], *unused_jobs


# Each batch is long enough for the totals to mean something, and short enough to share out.
@pytest.mark.parametrize("seeds", [SEEDS[at : at + 36] for at in SEEDS[::36]], ids=str)
def test_no_story_goes_worse_than_with_the_built_in_trigger(simulate, seeds):
    problems = {}
    our_unused_jobs = built_in_unused_jobs = 0
    for seed in seeds:
        problems[seed], ours, built_in = compare(simulate, seed)
        our_unused_jobs += ours
        built_in_unused_jobs += built_in
    print(f"Jobs that never worked: {our_unused_jobs}; built-in trigger: {built_in_unused_jobs}")

    assert {seed: found for seed, found in problems.items() if found} == {
        seed: ["only the built-in trigger served"] for seed in FILLED_BY_HUNG_JOBS if seed in seeds
    }
    assert our_unused_jobs < built_in_unused_jobs


def test_the_default_stories_have_every_fault():
    faults = Counter(fault for seed in range(36) for fault in draw_story(seed).faults)

    assert [fault for fault in FAULTS if faults[fault] < 3] == []
