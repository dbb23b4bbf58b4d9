"""What a trigger asks of the plan, apart from where its work is read."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from matchers import Matcher


class WarmStrategy(StrEnum):
    BUFFER = "buffer"
    ABSORB = "absorb"


class Load(Struct, frozen=True):
    """How items become Jobs."""

    items_per_job: int = 1
    activation: int = 0


class AgentRule(Struct, frozen=True):
    """Which pipeline jobs and agents are a trigger's."""

    load: Load = Load()
    matcher: Matcher = Matcher()
    cost: int = 0
    is_our_agent: Callable[[str], bool] | None = None
    clusters: tuple[str, ...] = ()
    takeover_seconds: int = 120


class WorkerRule(Struct, frozen=True):
    """How a trigger's messages are received."""

    load: Load = Load(5)
    receive_and_delete: bool = False


class FleetRule(Struct, frozen=True):
    """The settings that hold for a whole ScaledJob, whichever of its triggers states them."""

    warm_strategy: WarmStrategy = WarmStrategy.BUFFER
    warm_jobs: int = 0
    startup_seconds: int = 20
    idle_timeout_seconds: int | None = None
    share: str | None = None
    priority_class: str | None = None
