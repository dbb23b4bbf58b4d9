"""Many namespaces, one that is forbidden, and an API server that is slow."""

import asyncio

from tests.support.waiting import until


async def test_two_hundred_namespaces_and_one_that_is_gone(site):
    names = [f"{site.namespace}-{number}" for number in range(199)]
    for name in names:
        await site.api.create("Namespace", None, {"metadata": {"name": name}})
    budgets = {
        "shared": {"resources": {"jobs": 5}},
        "own": {"resources": {"jobs": 5}, "namespaces": [site.namespace]},
    }
    await site.install(namespaces=[site.namespace, *names], config={"budgets": budgets})
    await site.add("free", site.queue("a", 1))
    await until(site.jobs, {"free": 1})
    assert (await site.scaler.get("/status")).json()["namespaceProblems"] == {}

    # What deleting a namespace does to a server that has only a Role there.
    await site.api.call(
        "DELETE", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{names[0]}/rolebindings"
    )
    series = f'keda_azure_scaler_namespace_problem{{scaledjob_namespace="{names[0]}"}} 1.0'

    async def is_reported():
        return series in (await site.scaler.get("/metrics")).text

    await until(is_reported, seconds=45)
    for name in budgets:
        await site.add(name, site.queue(name, 1, share=name))
    site.bus.queues["a"].waiting += 1
    await site.settles(free=2, own=1)
    assert names[0] in (await site.report("shared"))["decision"]["heldBackBy"]
    assert "lost the Lease" not in site.scaler.log()


async def test_each_request_takes_three_seconds(site, proxy):
    await site.install()
    trigger, connection = site.queue(waiting=1), site.bus.connection_string()
    await site.add("workers", trigger)
    proxy.delay = lambda _: 3
    answers = []
    for _ in range(32):
        answers.append(await site.ask("workers", trigger, connectionFromEnv=connection))
        await asyncio.sleep(0.75)
    assert (answers, "lost the Lease" in site.scaler.log()) == ([1] * 32, False)


async def test_a_holder_that_cannot_read_its_config_map_says_so_and_goes_on(site, proxy):
    proxy.delay = lambda request: 6 * ("configmaps" in request.path)
    await site.install()
    await site.add("workers", site.queue(waiting=1))
    await until(site.jobs, {"workers": 1})
    assert "cannot be read" in (await site.scaler.get("/readyz")).text
    assert "keda_azure_scaler_state_problem 1.0" in (await site.scaler.get("/metrics")).text
