"""The kinds of simulation that tests use.

`ScalerSimulation` runs this scaler, and adds short helpers to set up work and to look at the outcome.
`BuiltInSimulation` has the same helpers, but its KEDA uses the built-in triggers, so that a test can compare
the two.
"""

import math
from dataclasses import replace

from scaler.cli.status_text import render, render_found
from scaler.replay import keda
from tests.simulation.runs import Run
from tests.simulation.simulation import Simulation
from tests.simulation.workload import ScaledJob


def waits(builds):
    """Return how many seconds each build waited for an agent, or infinity if it got none."""
    return [build.assigned_at - build.queued_at if build.agent else math.inf for build in builds]


def message_waits(messages):
    """Return how many seconds each message waited for a worker, or infinity if it got none."""
    return [
        message.taken_at - message.sent_at if message.taken_at else math.inf for message in messages
    ]


def run_until_assigned(sim, *builds):
    """Let time pass until each build has an agent, and return the longest wait in seconds."""
    for build in builds:
        has_agent = sim.run_until(lambda build=build: build.agent, at_most=3600)
        assert has_agent, sim.status()
    return max(build.assigned_at - build.queued_at for build in builds)


class ScalerSimulation(Simulation):
    """A simulation with the helpers that many tests need."""

    def queue(self, *demands, count=None, **details):
        """Queue one build and return it. With `count`, queue that many builds and return a list.

        The `details` are those of `Organization.queue`, such as `seconds` and `pool`.
        """
        if not count:
            return self.organization.queue(*demands, **details)
        return [self.organization.queue(*demands, **details) for _ in range(count)]

    def start_run(self, *stages, pipeline="nightly"):
        """Start a run of a pipeline with these stages, and return the run."""
        run = Run(self.organization, self.clock, pipeline, stages)
        self.spawn(run.play())
        return run

    def finish_run(self, *stages, pipeline="nightly", at_most=6 * 3600):
        """Start a run, let time pass until the run has ended, and return the run."""
        run = self.start_run(*stages, pipeline=pipeline)
        has_ended = self.run_until(lambda: run.has_ended, at_most)
        assert has_ended, self.explain()
        return run

    def add_cluster(self, cluster_name, *scaled_jobs):
        """Return a second cluster with its own scaler and KEDA, which reads the same Azure."""
        settings = replace(self._settings, cluster_name=cluster_name)
        # Another seed gives the second cluster's Jobs other names.
        return ScalerSimulation(
            scaled_jobs, settings, seed=self.random.getrandbits(32), beside=self
        )

    def send(self, scaled_job, count, poison=False):
        """Send messages to the ScaledJob's queue, and return them."""
        return self.azure.queues[scaled_job.queue].send(count, poison=poison)

    def run_to(self, second):
        """Let time pass until this many seconds after the start."""
        return self.run(max(0, second - self.elapsed))

    def unfinished_counts(self):
        """Return how many unfinished Jobs each ScaledJob has."""
        return [len(self.unfinished(scaled_job)) for scaled_job in self.scaled_jobs]

    def created(self, scaled_job):
        """Return when each Job of the ScaledJob was created, in seconds after the start."""
        return [job.created_at for job in self.jobs if job.owner is scaled_job]

    def created_counts(self):
        """Return how many Jobs each ScaledJob has had since the start."""
        return [len(self.created(scaled_job)) for scaled_job in self.scaled_jobs]

    def decision(self, scaled_job):
        """Return the ScaledJob's decision in `/status`."""
        return self.report(scaled_job).decision

    def notes(self, scaled_job):
        """Return the notes of the ScaledJob's decision as one text."""
        return "\n".join(self.decision(scaled_job).notes)

    def explain(self, build=None):
        """Return what the `explain` command would print, about everything or about one build."""
        status = self.status(build)
        lines = render_found(status) if build else render(status)
        return "\n".join(lines)

    def agents(self):
        """Return the agents that are registered in the default pool, without the placeholder."""
        agents = self.organization.pool.agents.values()
        return [agent for agent in agents if agent.name != "placeholder"]

    def events(self, reason):
        """Return the messages of the Kubernetes events with this reason."""
        events = self.api.objects["events"].values()
        return [event["message"] for event in events if event["reason"] == reason]

    def apply_built_in(self, name, paused=False, **metadata):
        """Add a ScaledJob with KEDA's built-in trigger. The scaler sees it, but nothing polls it."""
        manifest = ScaledJob(name, paused=paused).manifest()
        manifest["spec"]["triggers"] = [{"type": "azure-pipelines", "metadata": metadata}]
        self.api.put("scaledjobs", manifest)

    def stored(self):
        """Return the state that the scaler keeps across restarts."""
        return self.scaler.leader.store.state

    def deleted_busy_jobs(self):
        """Return the names of the Jobs that the scaler deleted while they were busy."""
        return [deletion.job.name for deletion in self.deletions if deletion.was_busy]

    def edit(self, scaled_job, **changes):
        """Change fields of the ScaledJob, and apply it with its next generation."""
        vars(scaled_job).update(changes, generation=scaled_job.generation + 1)
        self.apply(scaled_job)

    def pause(self, scaled_job):
        """Pause the ScaledJob. This changes only an annotation, so the generation stays."""
        scaled_job.paused = True
        self.apply(scaled_job)


class BuiltInSimulation(ScalerSimulation):
    """A simulation in which KEDA uses its built-in triggers, and the scaler does not run."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._replica.task.cancel()

    def restart(self, **_):
        """Do nothing, because there is no scaler to restart."""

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
        return [keda.Metric(count, active=count > 0, target=int(items_per_job))]


class AccurateBuiltInSimulation(BuiltInSimulation):
    """A simulation in which KEDA uses its built-in triggers with the scaling strategy `accurate`."""

    def _pending_jobs(self, scaled_job):
        """Return how many unfinished Jobs have no pod that runs or has run."""
        jobs = self.unfinished(scaled_job)
        return sum(all(pod.phase == "Pending" for pod in job.pods) for job in jobs)
