"""Answers a call: from the plan when it agrees with a ScaledJob of the cluster, else alone."""

import structlog

from scaler.clock import Clock
from scaler.config.bus_trigger import BusSource
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.scaled_job import CLUSTER_KEYS
from scaler.control.calls import Answer, Call, Calls, Work, log_decision
from scaler.control.coordinator import Coordinator
from scaler.control.reader import Reader
from scaler.failure import Cause, Failure
from scaler.plan.alone import decide_agents, decide_workers
from scaler.plan.decision import Decision
from scaler.plan.work import Messages, Pool

DEADLINE_SECONDS = 9
"""KEDA sets no deadline, and a call that is never answered stops that ScaledJob for good."""
_SAME_POLL_SECONDS = 5
_SWEEP_SECONDS = 30

log = structlog.get_logger()


class Scaler:
    def __init__(
        self, clock: Clock, calls: Calls, reader: Reader, cluster: Coordinator | None
    ) -> None:
        self.clock = clock
        self.calls = calls
        self.reader = reader
        self.cluster = cluster

    def unready(self) -> str | None:
        """A replica that only waits for the Lease is ready, or a rolling update could not finish."""
        return self.cluster.watched.problem if self.cluster else None

    def problem(self) -> str | None:
        return self.cluster.problem() if self.cluster else None

    async def metric(self, call: Call) -> int:
        call.unconfirmed = None
        answer = await self._answer(call, binding=True)
        call.unconfirmed = (answer, self.clock.now())
        return answer.metric

    async def is_active(self, call: Call) -> bool:
        """KEDA asks this right after the metric, and acts on the pair."""
        last, call.unconfirmed = call.unconfirmed, None
        if last and self.clock.now() - last[1] < _SAME_POLL_SECONDS and not self.problem():
            return last[0].active
        return await self.is_active_now(call)

    async def is_active_now(self, call: Call) -> bool:
        return (await self._answer(call, binding=False)).active

    async def run_sweeps(self) -> None:
        while True:
            await self.clock.sleep(_SWEEP_SECONDS)
            self.calls.sweep()
            if self.cluster:
                self.cluster.sweep()
            await self.reader.azure.sweep()

    async def _answer(self, call: Call, *, binding: bool) -> Answer:
        call.heard_at = self.clock.now()
        try:
            try:
                async with self.clock.timeout(DEADLINE_SECONDS):
                    answer = (
                        await self.cluster.answer(call, binding=binding) if self.cluster else None
                    )
                    answer = answer or await self._alone(call)
            except TimeoutError:
                raise Failure(
                    Cause.TIMEOUT, "Azure or the cluster did not answer in time"
                ) from None
        except Failure as failure:
            if call.failure is None or call.failure.message != failure.message:
                log.warning("cannot answer", scaled_job=str(call.key), why=failure.message)
            call.failure = failure.again()
            raise
        call.failure = None
        return answer

    async def _alone(self, call: Call) -> Answer:
        if misplaced := [key for key in CLUSTER_KEYS if key in call.trigger.keys]:
            why = (
                "works only in a trigger of a ScaledJob that the server watches, and this call matches none"
                if self.cluster
                else "needs a cluster view; run the server in a pod or with --kubeconfig"
            )
            raise Failure(Cause.UNFIT, "\n".join(f"{key}: {why}" for key in misplaced))
        work = await self.reader.read(call, self.cluster.granter if self.cluster else None)
        before = call.alone
        decision = before[0] if before and before[1].value is work.value else _decide(call, work)
        log_decision(call.key, before[0] if before else None, decision)
        call.alone = (decision, work)
        return Answer(decision.metric, decision.active)


def _decide(call: Call, work: Work) -> Decision:
    trigger = call.trigger
    match trigger.source, work.value:
        case PipelinesSource(rule=rule), Pool() as pool:
            return decide_agents(call.key.name, rule, trigger.fleet, trigger.minimum, pool)
        case BusSource(rule=rule), Messages() as messages:
            return decide_workers(rule, trigger.fleet, trigger.minimum, messages)
    raise TypeError("the reading does not belong to the source")
