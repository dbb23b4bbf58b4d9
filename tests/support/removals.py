"""Sets up idle agents for the tests of their removal, and checks that no removal is left half done."""

from tests.simulation.workload import Program, ScaledJob

IDLE_TIMEOUT = {"idleTimeoutSeconds": 60}
LONG_BUILDS = Program(work_seconds=(1000, 1000))


def with_idle_agents(simulate, program=LONG_BUILDS, count=1, keys=IDLE_TIMEOUT, **fields):
    """Return a simulation in which builds were cancelled once their Jobs had been created.

    `fields` are further fields of the ScaledJob.
    """
    sim = simulate(ScaledJob("agents", keys, program, **fields))
    builds = sim.queue(count=count)
    sim.run(1)
    for build in builds:
        sim.organization.finish(build, "canceled")
    return sim


def no_removal_is_under_way(sim):
    """Return whether the stored state holds no removal, and every agent is enabled."""
    return sim.stored().removals == () and all(agent.enabled for agent in sim.agents())
