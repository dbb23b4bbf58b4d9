"""A small client with which tests call the API server as its administrator.

Objects are plain dictionaries. The client shares no code with the scaler's own client, so a test
sees what the cluster really holds.
"""

import asyncio
import json

import httpx

_API_VERSIONS = {
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "ScaledJob": "keda.sh/v1alpha1",
    "ScaledObject": "keda.sh/v1alpha1",
    "TriggerAuthentication": "keda.sh/v1alpha1",
    "ClusterTriggerAuthentication": "keda.sh/v1alpha1",
}
"""Any other kind is taken to be in the core group, `v1`."""

_INVALID_REQUEST_STATUSES = (400, 422)
_MIN_PAUSE_SECONDS = 0.02


def _path(kind, namespace, name="", api_version=None):
    """Return the path of an object, or of the whole collection if `name` is empty."""
    api_version = api_version or _API_VERSIONS.get(kind, "v1")
    path = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    if namespace:
        path += f"/namespaces/{namespace}"
    # The plural of NetworkPolicy is networkpolicies.
    plural = f"{kind.lower()}s".replace("ys", "ies")
    return f"{path}/{plural}/{name}".rstrip("/")


class Api:
    """Calls the API server of a `ControlPlane`. The caller closes `http` when it is done.

    A `namespace` of None stands for a cluster-wide object. A `name` may end in a subresource, as in
    `my-pod/status`. Further keyword arguments become query parameters.
    """

    def __init__(self, plane):
        self.plane = plane
        self.http = httpx.AsyncClient(**plane.client_options())

    async def call(self, method, path, body=None, content_type="application/json", **params):
        """Return the JSON of the reply, or raise an HTTPStatusError with the server's message."""
        content = None if body is None else json.dumps(body)
        reply = await self.http.request(
            method, path, content=content, params=params, headers={"Content-Type": content_type}
        )
        if reply.is_error:
            raise httpx.HTTPStatusError(reply.text, request=reply.request, response=reply)
        return reply.json()

    async def apply(self, manifest, **params):
        """Create or update an object with a server-side apply that rejects unknown fields."""
        metadata = manifest["metadata"]
        path = _path(
            manifest["kind"], metadata.get("namespace"), metadata["name"], manifest["apiVersion"]
        )
        options = {"fieldManager": "tests", "force": "true", "fieldValidation": "Strict"} | params
        return await self.call("PATCH", path, manifest, "application/apply-patch+yaml", **options)

    async def create(self, kind, namespace, manifest, name=""):
        return await self.call("POST", _path(kind, namespace, name), manifest)

    async def get(self, kind, namespace, name):
        return await self.call("GET", _path(kind, namespace, name))

    async def list(self, kind, namespace, **params):
        reply = await self.call("GET", _path(kind, namespace), **params)
        return reply["items"]

    async def patch(self, kind, namespace, name, change):
        path = _path(kind, namespace, name)
        return await self.call("PATCH", path, change, "application/merge-patch+json")

    async def delete(self, kind, namespace, name=""):
        """Delete an object, or every object of this kind in the namespace if `name` is empty."""
        path = _path(kind, namespace, name)
        return await self.call("DELETE", path, {"propagationPolicy": "Background"})


async def reconcile_forever(reconcile, interval_seconds):
    """Call `reconcile` once in every interval, as a controller does.

    An object that has just been deleted or an API server that restarts is normal, so the loop goes
    on after such errors. An invalid request is a mistake in the test, and is raised.
    """
    loop = asyncio.get_running_loop()
    while True:
        next_call_at = loop.time() + interval_seconds
        try:
            await reconcile()
        except httpx.HTTPStatusError as error:
            if error.response.status_code in _INVALID_REQUEST_STATUSES:
                raise
        except httpx.TransportError:
            pass
        await asyncio.sleep(max(_MIN_PAUSE_SECONDS, next_call_at - loop.time()))
