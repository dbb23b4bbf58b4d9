"""One planning cycle: survey the fleets, assign the waiting jobs, share the budgets, decide."""

from msgspec.structs import replace

from scaler.plan import backoff, reasons
from scaler.plan.admission import Admission, admit
from scaler.plan.assign import assign, candidates
from scaler.plan.budget import limits_of, misfit
from scaler.plan.decision import Decision, JobCounts
from scaler.plan.ownership import find_owners
from scaler.plan.policy import budget_of
from scaler.plan.snapshot import Memory, Outcome, Plan, PoolReading, Snapshot
from scaler.plan.standing import Standing
from scaler.plan.surplus import idle_surplus, stuck_surplus


def plan(snapshot: Snapshot) -> Plan:
    standings = _survey(snapshot)
    for reading in snapshot.pools:
        _assign(reading, standings, snapshot.policy.cluster_name)
    admissions, shares = admit(snapshot, standings)
    outcomes = {s.fleet.key: _decide(snapshot, s, admissions.get(s.fleet.key)) for s in standings}
    return Plan(outcomes, tuple(shares))


def _survey(snapshot: Snapshot) -> list[Standing]:
    owners = find_owners(snapshot.fleets, snapshot.pools)
    read_at = {reading.pool.id: reading.at for reading in snapshot.pools}
    roots = {budget_of(fleet.rule.share) for fleet in snapshot.fleets if fleet.rule.share}
    limits = {root: limits_of(snapshot.policy.budgets[root]) for root in roots}
    standings = []
    for fleet in sorted(snapshot.fleets, key=lambda fleet: (fleet.key.name, fleet.key.namespace)):
        at = min((read_at[trigger.pool] for trigger in fleet.pools), default=snapshot.now)
        before = snapshot.memories.get(fleet.key) or Memory()
        standing = Standing(fleet, before, owners[fleet.key], at, snapshot.policy, snapshot.now)
        if share := fleet.rule.share:
            standing.misfit = misfit(fleet.size, share, limits[budget_of(share)])
        standings.append(standing)
    return standings


def _assign(reading: PoolReading, standings: list[Standing], cluster: str | None) -> None:
    pool = reading.pool.id
    members = sorted((s for s in standings if pool in s.rules), key=lambda s: s.cost(pool))
    groups = candidates(reading.pool.waiting, [[r.matcher for r in s.rules[pool]] for s in members])
    # Only a trial, or Jobs of an older spec, depend on whether any job that matches is waiting.
    curious = {
        number
        for number, member in enumerate(members)
        if member.on_trial or not all(map(member.fleet.is_current, member.fleet.jobs))
    }
    for group in groups:
        for number in curious.intersection(group.known + group.guesses) if curious else ():
            members[number].note_waiting(group.jobs[0].queued_at)
            curious.remove(number)
    seats = [member.seat(reading, cluster) for member in members]
    portions = assign(groups, seats, reading.at)
    # A ScaledJob that stays within its activation threshold starts nothing, so others may.
    dormant = [
        m.is_dormant(pool, portion.jobs) for m, portion in zip(members, portions, strict=True)
    ]
    if any(dormant):
        seats = [
            replace(seat, room=0) if is_so else seat
            for seat, is_so in zip(seats, dormant, strict=True)
        ]
        portions = assign(groups, seats, reading.at)
    for member, portion in zip(members, portions, strict=True):
        member.portions[pool] = portion


def _decide(snapshot: Snapshot, standing: Standing, admission: Admission | None) -> Outcome:
    fleet, rules = standing.fleet, snapshot.policy.backoff
    _, wanted, made_up = standing.sizes()
    level, keep, reason = wanted, wanted - made_up, None
    if admission:
        level, keep = min(level, admission.allowance.level), min(keep, admission.allowance.target)
        reason = admission.allowance.held_back_by
    if standing.strikes and rules:
        # Any level at all would have KEDA replace the next Job that fails.
        level = min(level, fleet.count + 1) if standing.on_trial else 0
        reason = backoff.describe(standing.strikes, rules)
    level = max(level, fleet.minimum)
    held_back = max(0, wanted - max(level, fleet.count))
    portions = standing.portions
    decision = Decision(
        wanted=wanted,
        level=level,
        minimum=fleet.minimum,
        has_work=standing.need > 0,
        in_progress=standing.workers.in_progress + sum(standing.in_progress.values()),
        waiting=standing.workers.waiting + sum(map(standing.waiting_in, portions)),
        warm=max(fleet.minimum, fleet.rule.warm_jobs),
        warm_strategy=fleet.rule.warm_strategy,
        oldest_queued_at=min(
            (p.oldest for p in portions.values() if p.oldest is not None), default=None
        ),
        jobs=JobCounts(*standing.states),
        held_back=held_back,
        held_back_by=reason if held_back else None,
        notes=tuple(reasons.notes(standing, made_up)),
    )
    memory = Memory(
        generation=fleet.generation,
        waiting_since=admission.waiting_since if admission else None,
        strikes=standing.strikes,
        good_at=standing.good_at,
        idle_since=standing.idle_since,
        worked=standing.worked,
        tried={pool: portion.tried for pool, portion in portions.items() if portion.tried},
        rounds=standing.workers.rounds,
    )
    idle, stuck = idle_surplus(standing, keep), stuck_surplus(standing, rules, snapshot.now)
    return Outcome(decision, memory, standing.misfit, idle, stuck)
