"""A ScaledObject in the simulation, which otherwise runs only ScaledJobs."""

from scaler.control.calls import Answer
from scaler.failure import Failure
from tests.simulation.workload import ScaledJob

DEPLOYMENT_POD = "agents-7d9f8c6b5d-x2k4p"
HPA_INTERVAL = 15


class ScaledObject:
    """It is called ci/agents. The test plays its pods, and decides when KEDA polls it."""

    def __init__(self, sim, keys=None, *, target="agents", queue=None, more_triggers=()):
        self.sim = sim.run(1)
        like = ScaledJob("agents", keys or {}, queue=queue, more_triggers=more_triggers)
        self.triggers = like.triggers(resolved=True)
        manifest = {
            "metadata": {"name": "agents", "namespace": "ci"},
            "spec": {"scaleTargetRef": {"name": target}},
        }
        sim.api.put("scaledobjects", manifest)

    def start_build(self, on, build=None):
        pool = self.sim.organization.pool
        return pool.start(build or pool.queue(), pool.register(on))

    def poll(self, trigger=0):
        """Ask as KEDA does, and let one interval pass. Returns the answer, or None for an error."""

        async def ask():
            scaler = self.sim.scaler
            call = scaler.calls.of("ci", "agents", self.triggers[trigger])
            try:
                return Answer(await scaler.metric(call), await scaler.is_active(call))
            except Failure:
                return None

        asking = self.sim.spawn(ask())
        self.sim.run(HPA_INTERVAL)
        return asking.result()
