"""Holds what one plan leaves for the next.

A snapshot shows only the present, but many rules depend on the past, such as how often Jobs have
failed or whether an agent was ever online. So each plan returns a new `Memory`, and the caller
passes that memory to the next plan. The waits for a budget, the strikes and the forecast's history
are also stored, and the rest is lost when the scaler restarts.
"""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.assign.ability import UnmetRequirements
from scaler.plan.assign.stopwatch import WaitTimes
from scaler.plan.backoff import Strikes
from scaler.plan.evidence.departures import Departures
from scaler.plan.evidence.durations import Durations
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.evidence.workers import Rounds
from scaler.plan.expectations import Expectations
from scaler.plan.next_stage.runs import Runs
from scaler.plan.next_stage.state import NextStage
from scaler.plan.policy import Resources
from scaler.plan.reading import Requirements, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.states import ObservedJob
from scaler.plan.warm.forecast_state import ForecastState


class ScaledJobMemory(Struct, frozen=True, gc=False):
    """What the next plan needs to know about one ScaledJob."""

    generation: int = 0
    """The generation of the ScaledJob's spec that this memory belongs to."""
    waiting_since: float | None = None
    """Since when the ScaledJob has waited for capacity in its budget."""
    strikes: Strikes | None = None
    last_start_at: float = 0
    """When a Job of the present spec last started."""
    has_seen_agent: bool = False
    """Whether an agent was ever matched to its pod. If so, a pod without an agent is really stuck."""
    newest_job_at: float = 0
    """When the newest Job was created."""
    messages: MessageCount | None = None
    unable: Mapping[SourceId, Mapping[Requirements, UnmetRequirements]] = {}
    """For each pool, the kinds of build that the ScaledJob's agents were found unable to run."""
    size: Resources | None = None
    """The resources that the newest pod requested."""
    jobs: Mapping[str, ObservedJob] = {}
    """The Jobs as the previous plan saw them, by name."""
    rounds: Rounds | None = None
    """Under `receiveAndDelete`, the workers that have all seen the same count of messages."""
    without_job_since: Mapping[SourceId, float] = {}
    """For each shared queue, since when the ScaledJob has been assigned messages without a Job."""
    pending_unneeded_since: float | None = None
    """Since when the ScaledJob has had a pending Job that it does not need."""
    expectations: Expectations = Expectations()
    forecast_state: ForecastState = ForecastState()
    next_stage: NextStage = NextStage()
    starts: tuple[float, ...] = ()
    """The seconds that the latest agents took to come online. Kept if parallel jobs are limited."""
    first_seen_at: float = 0
    """When the ScaledJob was first planned. Only later Jobs were watched from their creation, so
    only they give a start time."""

    def of_spec(self, generation: int) -> "ScaledJobMemory":
        """Return the memory that still applies to this generation of the spec.

        A changed spec may have fixed a fault, so the strikes and the other conclusions about the old
        spec are dropped. The Jobs and the history of builds are still the same, and are kept.
        """
        if generation == self.generation:
            return self
        return ScaledJobMemory(
            generation=generation,
            waiting_since=self.waiting_since,
            jobs=self.jobs,
            expectations=self.expectations,
            forecast_state=ForecastState(self.forecast_state.history),
            next_stage=self.next_stage,
            starts=self.starts,
            first_seen_at=self.first_seen_at,
        )


class PoolMemory(Struct, frozen=True):
    """What the next plan needs to know about one pool."""

    departures: Departures | None = None
    """The builds that have recently left the pool."""
    durations: Durations | None = None
    """How long recent builds ran. Kept if parallel jobs are limited."""
    wait_times: WaitTimes = {}
    """How long the builds have waited, which decides when they are overdue."""
    runs: Runs = Runs()
    """The pipeline runs that are under way. Kept if a ScaledJob has `prewarmNextStage`."""


class Memory(Struct, frozen=True):
    """What the next plan needs to know about a group of ScaledJobs and their pools."""

    scaled_jobs: Mapping[Key, ScaledJobMemory] = {}
    pools: Mapping[SourceId, PoolMemory] = {}

    def of_pool(self, pool: SourceId) -> PoolMemory:
        """Return the memory of a pool, which is empty if the pool is new."""
        return self.pools.get(pool) or PoolMemory()

    def of(self, key: Key, generation: int) -> ScaledJobMemory:
        """Return the memory of a ScaledJob that applies to this generation of its spec."""
        memory = self.scaled_jobs.get(key) or ScaledJobMemory()
        return memory.of_spec(generation)
