"""Tests that a migration can be reverted without killing running builds.

When a ScaledJob changes, KEDA deletes its Jobs unless the new version has the rollout strategy
`gradual`. `migrate` sets that strategy, but a revert would take it away again. `migrate --prepare`
therefore sets it in an earlier commit, which stays.
"""

import asyncio

import pytest

from tests.rig.site import THREE_POLLS_SECONDS
from tests.support.commands import migrated
from tests.support.waiting import until

BUILD_COUNT = 5


def manifest_before_migration(site):
    """Return a ScaledJob with KEDA's built-in trigger and KEDA's default rollout strategy."""
    trigger = site.agents(scalerAddress=None, organizationURL=None, organizationURLFromEnv="URL")
    manifest = site.manifest(
        "agents",
        trigger | {"type": "azure-pipelines"},
        pod={"work": 3600},
        maxReplicaCount=BUILD_COUNT,
        scalingStrategy={"strategy": "accurate"},
    )
    del manifest["spec"]["rollout"]
    (container,) = manifest["spec"]["jobTargetRef"]["template"]["spec"]["containers"]
    container["env"].append({"name": "URL", "value": site.pipelines.url})
    return manifest


@pytest.mark.parametrize(("prepare", "killed_by_revert"), [(True, 0), (False, BUILD_COUNT)])
async def test_only_a_prepared_migration_can_be_reverted_safely(site, prepare, killed_by_revert):
    await site.install()
    manifest = manifest_before_migration(site)
    await site.api.apply(manifest)
    builds = [site.pool.queue() for _ in range(BUILD_COUNT)]
    await until(lambda: all(build.agent for build in builds), seconds=60)
    busy_pods = [pod for pod in site.pods.pods.values() if pod.busy_at]
    assert len(busy_pods) == BUILD_COUNT

    async def deploy(version):
        await site.api.apply(version)
        await asyncio.sleep(THREE_POLLS_SECONDS)

    def killed_count():
        return sum(pod.killed for pod in busy_pods)

    if prepare:
        manifest = await migrated(manifest, "--prepare")
        await deploy(manifest)
        assert killed_count() == 0

    await deploy(await migrated(manifest, "--scaler-address", site.scaler.address))
    assert killed_count() == 0
    report = await site.report("agents")
    assert report["decision"]["inProgress"] == BUILD_COUNT

    # Revert the migration.
    await deploy(manifest)
    assert killed_count() == killed_by_revert

    # The fixture `site` would otherwise fail the test for the kills that it expects.
    for pod in busy_pods:
        pod.busy_at = None
