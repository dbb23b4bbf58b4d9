"""The cases of the demo that call the real server over gRPC.

Each case puts messages or builds into a stand-in, and polls the server as KEDA would. It then works
out how many Jobs KEDA would start for that answer, and how many for the answer of KEDA's built-in
trigger.
"""

import grpc

from scaler.demo.pipelines import READ_TOKEN, Pipelines
from scaler.demo.poll import poll_like_keda
from scaler.demo.service_bus import Entity, ServiceBus
from scaler.demo.story import Story
from scaler.replay import keda

NAMESPACE = "demo"
PIPELINES_CONNECTION = "pipelines"
BUS_CONNECTION = "service-bus"
"""The server's config has a connection to each stand-in, so a trigger need not know their ports."""

AGENTS_TRIGGER = {"connectionRef": PIPELINES_CONNECTION, "poolName": "linux"}
WORKERS_TRIGGER = {
    "connectionRef": BUS_CONNECTION,
    "queueName": "orders",
    "messageCount": "1",
    "minReplicaCount": "2",
    "warmStrategy": "absorb",
}


def pool_trigger(pipelines: Pipelines, pool: str) -> dict[str, str]:
    """Return the metadata that KEDA would send for a pool's trigger that has its own token."""
    return {
        "organizationURL": pipelines.url,
        "personalAccessTokenFromEnv": READ_TOKEN,
        "poolName": pool,
    }


async def busy_agents(channel: grpc.aio.Channel, pipelines: Pipelines) -> Story:
    """Return the case in which a build is queued while every agent is busy."""
    pool = pipelines.add_pool(AGENTS_TRIGGER["poolName"])
    # The agents are named like pods of the ScaledJob `agents`, so the server counts them for it.
    agent_names = ("agents-bcdfg-hjklm", "agents-npqrs-tvwxz")
    for agent_name in agent_names:
        pool.start(pool.queue(), pool.register(agent_name))
    pool.queue()

    metric = await poll_like_keda(channel, NAMESPACE, "agents", AGENTS_TRIGGER)
    running_jobs = len(agent_names)
    return Story(
        title="A build arrives while every agent is busy",
        situation="Two agents are each running a build. A third build is queued.",
        built_in_jobs=(keda.new_jobs([built_in_metric(len(pool.waiting))], running_jobs),),
        scaler_jobs=(keda.new_jobs([metric], running_jobs),),
        verdict=(
            "1 is right, because the third build needs an agent. The built-in trigger counts one "
            "waiting build, and KEDA subtracts the two Jobs that exist, although both are busy. So "
            "the build waits for the others to end. KEDA's scaling strategy `accurate` also gets "
            "this case right."
        ),
    )


async def warm_workers(channel: grpc.aio.Channel, bus: ServiceBus) -> Story:
    """Return the case in which messages arrive while two warm Jobs are idle."""
    queue = Entity(waiting=5)
    bus.queues[WORKERS_TRIGGER["queueName"]] = queue

    metric = await poll_like_keda(channel, NAMESPACE, "workers", WORKERS_TRIGGER)
    warm_jobs = int(WORKERS_TRIGGER["minReplicaCount"])
    built_in = built_in_metric(queue.waiting)
    return Story(
        title="Messages arrive while two workers are idle",
        situation=(
            "A ScaledJob keeps two Service Bus workers warm (minReplicaCount: 2), and both are "
            "idle. Five messages arrive. Each message needs one worker."
        ),
        built_in_jobs=(keda.new_jobs([built_in], warm_jobs, minimum=warm_jobs),),
        scaler_jobs=(keda.new_jobs([metric], warm_jobs, minimum=warm_jobs),),
        verdict=(
            "3 is right for these messages, because the idle workers take two of the five. This "
            "trigger asks for that with `warmStrategy: absorb`. Without that key, this scaler also "
            "starts 5, which leaves two workers idle for the next messages."
        ),
    )


async def version_demand(channel: grpc.aio.Channel, pipelines: Pipelines) -> Story:
    """Return the case in which a build's demand is met, but is not the trigger's exact text."""
    pool = pipelines.add_pool("dotnet")
    build = pool.queue("sdk -gtVersion 8.0")
    trigger = pool_trigger(pipelines, pool.name) | {"demands": "sdk -equals 9.0"}

    metric = await poll_like_keda(channel, NAMESPACE, "dotnet-agents", trigger)
    built_in = built_in_metric(keda.built_in_count([build.demands], trigger))
    return Story(
        title="A build demands a minimum version",
        situation=(
            "A ScaledJob's trigger has `demands: sdk -equals 9.0`, because its agents have that "
            "version. A build is queued that demands `sdk -gtVersion 8.0`."
        ),
        built_in_jobs=(first_jobs(built_in),),
        scaler_jobs=(first_jobs(metric),),
        verdict=(
            "1 is right, because an agent with version 9.0 can run the build. This scaler compares "
            "demands by Azure's rules. The built-in trigger compares them as text, so it starts no "
            "agent for this build, unless you use its key `parent` and keep a template agent in "
            "the pool."
        ),
    )


def built_in_metric(item_count: int) -> keda.Metric:
    """Return the answer of a built-in trigger that counts so many waiting items."""
    return keda.Metric(item_count, active=item_count > 0)


def first_jobs(metric: keda.Metric) -> int:
    """Return how many Jobs KEDA starts for this answer, if the ScaledJob has no Jobs yet."""
    return keda.new_jobs([metric], 0)
