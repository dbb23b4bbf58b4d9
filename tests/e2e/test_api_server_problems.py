"""Tests that the scaler keeps working when the API server is slow or refuses some requests.

A namespace that cannot be watched must hold back only the budgets that cover it. Slow requests must
neither make KEDA's calls fail nor cost the leader its Lease.
"""

import asyncio

from tests.support.waiting import until


async def test_losing_one_of_two_hundred_namespaces_closes_only_the_budgets_that_cover_it(site):
    other_namespaces = [f"{site.namespace}-{index}" for index in range(199)]
    for name in other_namespaces:
        await site.api.create("Namespace", None, {"metadata": {"name": name}})
    budgets = {
        "shared": {"resources": {"jobs": 5}},
        "local": {"resources": {"jobs": 5}, "namespaces": [site.namespace]},
    }
    await site.install(namespaces=[site.namespace, *other_namespaces], config={"budgets": budgets})
    await site.add("unlimited", site.queue("orders", waiting=1))
    await until(site.unfinished_jobs, {"unlimited": 1})
    status = await site.scaler.status()
    assert status["namespaceProblems"] == {}

    # Deleting a namespace deletes its RoleBindings, and with them the scaler's rights there.
    lost_namespace = other_namespaces[0]
    role_bindings = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{lost_namespace}/rolebindings"
    await site.api.call("DELETE", role_bindings)

    async def metrics_report_the_namespace():
        labels = f'scaledjob_namespace="{lost_namespace}"'
        return f"keda_azure_scaler_namespace_problem{{{labels}}} 1.0" in await site.scaler.metrics()

    await until(metrics_report_the_namespace, seconds=45)
    for name in budgets:
        await site.add(name, site.queue(name, waiting=1, share=name))
    site.bus.queues["orders"].waiting += 1

    await site.assert_jobs_settle_at(unlimited=2, local=1)
    report = await site.report("shared")
    assert lost_namespace in report["decision"]["heldBackBy"]
    assert "lost the Lease" not in site.scaler.log()


async def test_every_call_is_answered_while_each_api_request_takes_three_seconds(site, proxy):
    await site.install()
    trigger = site.queue(waiting=1)
    connection = site.bus.connection_string()
    await site.add("workers", trigger)

    # The calls go on for 24 s, so the leader has to renew its Lease several times.
    proxy.delay = lambda _request: 3
    call_count = 32
    answers = []
    for _ in range(call_count):
        answers.append(await site.poll("workers", trigger, connectionFromEnv=connection))
        await asyncio.sleep(0.75)

    assert answers == [1] * call_count
    assert "lost the Lease" not in site.scaler.log()


async def test_a_leader_that_cannot_read_its_config_map_reports_that_and_still_scales(site, proxy):
    # Six seconds is longer than the scaler waits for a reply.
    proxy.delay = lambda request: 6 if "configmaps" in request.path else 0
    await site.install()

    await site.add("workers", site.queue(waiting=1))
    await until(site.unfinished_jobs, {"workers": 1})

    readiness = await site.scaler.get("/readyz")
    assert "cannot be read" in readiness.text
    assert "keda_azure_scaler_state_problem 1.0" in await site.scaler.metrics()
