"""The simulation as tests use it: once with this scaler, and once with KEDA's built-in trigger."""

import math

from scaler.cli.status_text import render, render_found
from scaler.replay import keda
from tests.simulation.simulation import Simulation
from tests.simulation.workload import ScaledJob


def waits(builds):
    """The seconds from being queued to having an agent. They are infinite for one without."""
    return [build.assigned_at - build.queued_at if build.agent else math.inf for build in builds]


def message_waits(messages):
    return [each.taken_at - each.sent_at if each.taken_at else math.inf for each in messages]


class Observed(Simulation):
    """With the short forms that tests ask for again and again."""

    def queue(self, *demands, count=None, **about):
        builds = [self.organization.queue(*demands, **about) for _ in range(count or 1)]
        return builds if count else builds[0]

    def send(self, scaled_job, count, poison=False):
        return self.azure.queues[scaled_job.queue].send(count, poison=poison)

    def run_to(self, second):
        """Let time pass until so many seconds after the start."""
        return self.run(max(0, second - self.elapsed))

    def counts(self):
        return [len(self.unfinished(each)) for each in self.scaled_jobs]

    def created(self, scaled_job):
        return [job.created_at for job in self.jobs if job.owner is scaled_job]

    def totals(self):
        return [len(self.created(each)) for each in self.scaled_jobs]

    def decision(self, scaled_job):
        return self.report(scaled_job).decision

    def notes(self, scaled_job):
        return "\n".join(self.decision(scaled_job).notes)

    def explain(self, build=None):
        return "\n".join((render_found if build else render)(self.status(build)))

    def agents(self):
        return [a for a in self.organization.pool.agents.values() if a.name != "placeholder"]

    def events(self, reason):
        return [e["message"] for e in self.api.objects["events"].values() if e["reason"] == reason]

    def apply_built_in(self, name, paused=False, **metadata):
        """Add a ScaledJob with KEDA's own trigger, which the scaler only sees and never answers."""
        manifest = ScaledJob(name, paused=paused).manifest()
        manifest["spec"]["triggers"] = [{"type": "azure-pipelines", "metadata": metadata}]
        self.api.put("scaledjobs", manifest)

    def stored(self):
        return self.scaler.leader.store.state

    def killed(self):
        return [deletion.job.name for deletion in self.deletions if deletion.was_busy]

    def edit(self, scaled_job, **changes):
        vars(scaled_job).update(changes, generation=scaled_job.generation + 1)
        self.apply(scaled_job)

    def pause(self, scaled_job):
        scaled_job.paused = True
        self.apply(scaled_job)


class BuiltIn(Observed):
    """The same world, in which KEDA asks its own triggers."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._replica.task.cancel()

    def restart(self, **_):
        """There is no scaler to restart."""

    async def _metrics(self, scaled_job):
        if self.azure.is_down:
            return []
        (metadata,) = scaled_job.triggers(resolved=True)
        if scaled_job.queue:
            queue = self.azure.queues[scaled_job.queue]
            count = queue.waiting + queue.locked
            items_per_job = metadata["messageCount"]
        else:
            pool = self.organization.named(metadata["poolName"])
            count = keda.built_in_count([build.demands for build in pool.waiting], metadata)
            items_per_job = metadata.get("targetPipelinesQueueLength", 1)
        return [keda.Metric(count, count > 0, int(items_per_job))]
