"""What one cycle leaves for the next. Only waits and strikes outlive the process."""

from collections.abc import Mapping

from msgspec import Struct

from scaler.plan.assign.ability import Unable
from scaler.plan.assign.stopwatch import WaitTimes
from scaler.plan.backoff import Strikes
from scaler.plan.evidence.departures import Departures
from scaler.plan.evidence.durations import Durations
from scaler.plan.evidence.message_count import MessageCount
from scaler.plan.evidence.workers import Rounds
from scaler.plan.expectations import Expectations
from scaler.plan.policy import Resources
from scaler.plan.reading import Requirements, SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.states import ObservedJob
from scaler.plan.warm.forecast_state import ForecastState


class ScaledJobMemory(Struct, frozen=True, gc=False):
    generation: int = 0
    waiting_since: float | None = None
    """For room in its budget."""
    strikes: Strikes | None = None
    last_start_at: float = 0
    """When a Job of the present spec last started."""
    has_seen_agent: bool = False
    """Some agent was matched to its pod, so a pod without an agent is really stuck."""
    newest_job_at: float = 0
    messages: MessageCount | None = None
    unable: Mapping[SourceId, Mapping[Requirements, Unable]] = {}
    size: Resources | None = None
    """What its newest pod requested."""
    jobs: Mapping[str, ObservedJob] = {}
    rounds: Rounds | None = None
    without_job_since: Mapping[SourceId, float] = {}
    """For each shared queue, since when it has had messages for which it has no Job."""
    pending_unneeded_since: float | None = None
    expectations: Expectations = Expectations()
    forecast_state: ForecastState = ForecastState()
    starts: tuple[float, ...] = ()
    """How long its latest agents took to come online, where parallel jobs are limited."""
    first_seen_at: float = 0
    """Only a Job that was created after this, and so was watched from its start, gives a start time."""

    def of_spec(self, generation: int) -> "ScaledJobMemory":
        """A changed spec is a fresh start, but its Jobs and its builds are still the same."""
        if generation == self.generation:
            return self
        forecast_state = ForecastState(self.forecast_state.history)
        return ScaledJobMemory(
            generation,
            self.waiting_since,
            jobs=self.jobs,
            expectations=self.expectations,
            forecast_state=forecast_state,
            starts=self.starts,
            first_seen_at=self.first_seen_at,
        )


class PoolMemory(Struct, frozen=True):
    departures: Departures | None = None
    durations: Durations | None = None
    wait_times: WaitTimes = {}


class Memory(Struct, frozen=True):
    scaled_jobs: Mapping[Key, ScaledJobMemory] = {}
    pools: Mapping[SourceId, PoolMemory] = {}

    def of_pool(self, pool: SourceId) -> PoolMemory:
        return self.pools.get(pool) or PoolMemory()

    def of(self, key: Key, generation: int) -> ScaledJobMemory:
        return (self.scaled_jobs.get(key) or ScaledJobMemory()).of_spec(generation)
