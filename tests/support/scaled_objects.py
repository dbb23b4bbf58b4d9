"""Adds a ScaledObject to a simulation, which otherwise runs only ScaledJobs.

Nothing scales a Deployment in the simulation. The test itself starts builds on the ScaledObject's
agents, and decides when KEDA polls.
"""

from scaler.control.calls import Answer
from scaler.failure import Failure
from tests.simulation.workload import ScaledJob

DEPLOYMENT_POD = "agents-7d9f8c6b5d-x2k4p"
"""A name that Kubernetes could give to a pod of the Deployment `agents`."""
HPA_INTERVAL = 15
"""The seconds between two polls by the HorizontalPodAutoscaler."""


class ScaledObject:
    """The ScaledObject ci/agents, which scales the workload named `target`.

    `keys`, `queue` and `more_triggers` mean the same as in `ScaledJob`.
    """

    def __init__(self, sim, keys=None, *, target="agents", queue=None, more_triggers=()):
        self.sim = sim
        # Give the scaler a moment to start.
        sim.run(1)
        similar_scaled_job = ScaledJob(
            "agents", keys or {}, queue=queue, more_triggers=more_triggers
        )
        self.triggers = similar_scaled_job.triggers(resolved=True)
        manifest = {
            "metadata": {"name": "agents", "namespace": "ci"},
            "spec": {"scaleTargetRef": {"name": target}},
        }
        sim.api.put("scaledobjects", manifest)

    def start_build(self, on, build=None):
        """Register an agent with the name `on`, and start the given build or a new build on it."""
        pool = self.sim.organization.pool
        if build is None:
            build = pool.queue()
        return pool.start(build, pool.register(on))

    def poll(self, trigger=0):
        """Poll the trigger with this index, and let one interval pass.

        Return the scaler's answer, or None if the scaler answered with an error.
        """

        async def ask():
            scaler = self.sim.scaler
            call = scaler.calls.of("ci", "agents", self.triggers[trigger])
            try:
                return Answer(await scaler.metric(call), await scaler.is_active(call))
            except Failure:
                return None

        task = self.sim.spawn(ask())
        self.sim.run(HPA_INTERVAL)
        return task.result()
