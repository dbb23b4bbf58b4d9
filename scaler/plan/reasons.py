"""The words for what a cycle did with one ScaledJob."""

from collections.abc import Iterator

from scaler.plan.sizing import jobs_wanted, within_threshold
from scaler.plan.standing import Standing
from scaler.text import counted


def notes(standing: Standing, made_up: int) -> Iterator[str]:
    fleet = standing.fleet
    if fleet.blocked:
        yield f"takes no new work: {fleet.blocked}"
    if jobs_wanted(standing.need, fleet.minimum, fleet.rule) > fleet.maximum:
        yield f"capped by maxReplicaCount at {fleet.maximum}"
    if made_up:
        yield f"makes up for {counted(made_up, 'Job')} whose agent has exited or whose spec is old"
    if standing.failing:
        yield f"{counted(standing.failing, 'Job')} stuck or restarting, and not replaced"
    for queue in fleet.queues:
        yield from queue.messages.notes
        if 0 < queue.messages.count <= queue.rule.load.activation:
            yield within_threshold(queue.rule.load)
    for pool, portion in standing.portions.items():
        if standing.is_dormant(pool, portion.jobs):
            yield within_threshold(standing.rules[pool][0].load)
        if portion.guessed:
            yield f"{counted(portion.guessed, 'job')} on a guess: nothing shows that its agent is able"
        if portion.tried:
            yield f"its agents did not take {counted(len(portion.tried), 'kind')} of waiting job"
        if portion.without_room:
            yield f"{counted(portion.without_room, 'job')} for which no ScaledJob has room"
        if portion.in_other_clusters:
            yield f"{counted(portion.in_other_clusters, 'job')} left to another cluster for now"
