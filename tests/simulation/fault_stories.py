"""Stories of one fault each, which the tests and the benchmark `faults` both run.

A test asserts how this scaler comes through a story. The benchmark runs the same story with KEDA's
built-in trigger too, and prints both outcomes. Each story takes a function that starts a simulation,
such as the `simulate` fixture. It returns the simulation, and the builds or messages that it queued.

KEDA polls every 30 s, a node takes 90 s and registering takes 15 s, unless a story says otherwise.
"""

from dataclasses import replace

from tests.simulation.azure import URL
from tests.simulation.workload import Program, ScaledJob

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
EXITS = replace(AGENT, fault="exit")
HANGS = replace(AGENT, fault="hang")
WORKER = Program(node_seconds=(90, 90), work_seconds=(60, 60))
HOUR = 3600


def queue_two_builds_each_hour(sim, hours):
    """Queue two builds after each hour, let one more hour pass, and return the builds."""
    builds = []
    for _ in range(hours):
        sim.run(HOUR)
        builds += sim.queue(count=2, seconds=300)
    sim.run(HOUR)
    return builds


def do_nothing(_sim):
    pass


def take_azure_down_for_five_minutes(sim):
    sim.run_to(400)
    sim.azure.is_down = True
    sim.run_to(700)
    sim.azure.is_down = False


def a_retry_hangs(simulate, disturb=take_azure_down_for_five_minutes):
    """The first pod exits, the second hangs, and `disturb` acts before the second has timed out."""
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents)
    sim.run_to(10)
    first_build = sim.queue()
    sim.run_to(100)
    agents.program = HANGS
    sim.run_to(200)
    agents.program = AGENT

    disturb(sim)
    later_builds = queue_two_builds_each_hour(sim, hours=6)
    return sim, [first_build, *later_builds]


def pods_hang_for_hours(simulate, maximum=10, hours=3, config=None, before_the_fix=do_nothing):
    """Two builds are queued while every pod hangs, and twelve more after the fault is fixed."""
    agents = ScaledJob("agents", {}, HANGS, maximum=maximum)
    sim = simulate(agents, config=config)
    sim.run_to(10)
    early_builds = [sim.queue()]
    sim.run_to(hours * HOUR - 900)
    early_builds.append(sim.queue())
    sim.run_to(hours * HOUR)
    before_the_fix(sim)

    agents.program = AGENT
    later_builds = queue_two_builds_each_hour(sim, hours=6)
    return sim, early_builds + later_builds


def warm_agents_never_register(simulate, config=None, exit_code=1, exits_after=15):
    """For six hours without a build, four warm agents exit before they register."""
    program = Program(
        node_seconds=(5, 5),
        register_seconds=(exits_after, exits_after),
        fault="exit",
        exit_code=exit_code,
    )
    sim = simulate(ScaledJob("agents", {"warmJobs": 4}, program), config=config)
    sim.run(6 * HOUR)
    return sim, []


def builds_come_after_a_fault(simulate, is_cancelled=True):
    """Pods exit for two minutes, while two builds wait. Only the ten later builds are returned."""
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents)
    sim.run_to(10)
    sim.queue()
    sim.run_to(100)
    second_build = sim.queue()
    sim.run_to(121)
    agents.program = AGENT
    if is_cancelled:
        sim.organization.finish(second_build, "canceled")

    sim.run_to(361)
    later_builds = sim.queue(count=10, seconds=300)
    sim.run(HOUR)
    return sim, later_builds


def an_old_pod_stays_pending(simulate, scaler_restarts=True):
    """One pod cannot pull its image. Only the ten builds that come five hours later are returned."""
    slow_agent = replace(AGENT, node_seconds=(300, 300))
    agents = ScaledJob("agents", {}, replace(slow_agent, fault="image"))
    sim = simulate(agents)
    sim.run_to(10)
    sim.queue()
    sim.run_to(60)
    agents.program = slow_agent
    queue_two_builds_each_hour(sim, hours=3)
    if scaler_restarts:
        sim.restart()
    sim.run(HOUR)

    burst = sim.queue(count=10)
    sim.run(HOUR)
    return sim, burst


def agents_cannot_be_matched_to_pods(simulate, first_fault="exit"):
    """Reused agents have names unlike their pods. Only the six builds after an hour are returned."""
    reusable_agent = replace(AGENT, has_random_agent_name=True, host="other", once=False)
    agents = ScaledJob("agents", {}, replace(reusable_agent, fault=first_fault))
    sim = simulate(agents)
    sim.run_to(10)
    sim.queue()
    sim.run_to(60)
    agents.program = reusable_agent
    sim.run_to(HOUR)

    burst = sim.queue(count=6, seconds=1800)
    sim.run(HOUR)
    return sim, burst


def agents_exit_after_seven_seconds(simulate):
    """For an hour every agent comes online and exits without a build, while five builds wait."""
    agents = ScaledJob("agents", {}, replace(AGENT, fault="update"))
    sim = simulate(agents)
    sim.run_to(10)
    builds = sim.queue(count=5, seconds=300)
    sim.run_to(HOUR)

    agents.program = AGENT
    sim.run(HOUR)
    return sim, builds


def a_message_crashes_its_worker(simulate, costs=("",), config=None):
    """Twenty good messages come behind a bad one. Only the good messages are returned.

    There is one ScaledJob for each cost, all on one queue. An empty cost means no `cost` key.
    """
    scaled_jobs = [
        ScaledJob(f"w{number}", {"cost": cost}, WORKER, queue="q", phase=7 * number)
        for number, cost in enumerate(costs)
    ]
    sim = simulate(*scaled_jobs, config=config)
    sim.run_to(10)
    sim.send(scaled_jobs[0], 1, poison=True)
    sim.run_to(300)
    good_messages = sim.send(scaled_jobs[0], 20)
    sim.run(HOUR)
    return sim, good_messages


def the_first_choice_has_few_nodes(simulate):
    """Of two ScaledJobs, the first choice has nodes for only three pods."""
    spot = ScaledJob("a-spot", {}, AGENT, phase=3, nodes=3)
    sim = simulate(spot, ScaledJob("b-on-demand", {}, AGENT, phase=17))

    # A build of ten minutes every two minutes needs five agents at a time.
    builds = []
    for second in range(10, 8 * HOUR, 120):
        sim.run_to(second)
        builds.append(sim.queue(seconds=600))
    sim.run(HOUR)
    return sim, builds


def the_first_choice_is_slow(simulate, **slow_settings):
    """Of two ScaledJobs, the first choice has settings that make it slow to start Jobs."""
    first_choice = ScaledJob("a", program=AGENT, namespace="team-a", **slow_settings)
    sim = simulate(first_choice, ScaledJob("b", {}, AGENT, namespace="team-b"))
    sim.run(60)
    builds = sim.queue(count=5, seconds=HOUR)
    sim.run(2 * HOUR)
    return sim, builds


def builds_end_between_polls(simulate):
    """A hundred builds of 8 s share ten Jobs, so most builds begin and end between two polls."""
    sim = simulate(ScaledJob("agents", {}, AGENT, maximum=10))
    sim.run(10)
    builds = sim.queue(count=100, seconds=8)
    sim.run(HOUR)
    return sim, builds


def parallel_jobs_are_scarce(
    simulate, *, is_configured, parallel_jobs=5, build_count=100, build_seconds=30, node_seconds=300
):
    """A burst of builds meets Azure's limit, which the config file states if `is_configured`."""
    config = None
    if is_configured:
        config = {"organizations": {URL: {"parallelJobs": str(parallel_jobs)}}}
    program = replace(AGENT, node_seconds=(node_seconds, node_seconds))
    sim = simulate(ScaledJob("agents", {}, program), config=config)
    sim.organization.parallel_jobs = parallel_jobs
    sim.run(10)
    builds = sim.queue(count=build_count, seconds=build_seconds)
    sim.run_until(lambda: builds[-1].agent, 4 * HOUR, step=60)
    return sim, builds
