"""The API server, as its administrator."""

import asyncio
import json

import httpx

_GROUPS = {
    "apis/apps/v1": ["Deployment"],
    "apis/batch/v1": ["Job"],
    "apis/coordination.k8s.io/v1": ["Lease"],
    "apis/keda.sh/v1alpha1": [
        "ScaledJob",
        "ScaledObject",
        "TriggerAuthentication",
        "ClusterTriggerAuthentication",
    ],
}


def _path(kind, namespace, name="", version=None):
    group = next((group for group, kinds in _GROUPS.items() if kind in kinds), "api/v1")
    group = f"apis/{version}" if version and "/" in version else group
    plural = f"{kind.lower()}s".replace("ys", "ies")
    return f"/{group}{f'/namespaces/{namespace}' if namespace else ''}/{plural}/{name}".rstrip("/")


class Api:
    def __init__(self, plane):
        self.plane = plane
        self.http = httpx.AsyncClient(**plane.client_options())

    async def call(self, method, path, body=None, content_type="application/json", **params):
        content = None if body is None else json.dumps(body)
        reply = await self.http.request(
            method, path, content=content, params=params, headers={"Content-Type": content_type}
        )
        if reply.is_error:
            raise httpx.HTTPStatusError(reply.text, request=reply.request, response=reply)
        return reply.json()

    async def apply(self, item, **params):
        path = _path(
            item["kind"],
            item["metadata"].get("namespace"),
            item["metadata"]["name"],
            item["apiVersion"],
        )
        options = {"fieldManager": "tests", "force": "true", "fieldValidation": "Strict"} | params
        return await self.call("PATCH", path, item, "application/apply-patch+yaml", **options)

    async def create(self, kind, namespace, item, name=""):
        return await self.call("POST", _path(kind, namespace, name), item)

    async def get(self, kind, namespace, name):
        return await self.call("GET", _path(kind, namespace, name))

    async def list(self, kind, namespace, **params):
        return (await self.call("GET", _path(kind, namespace), **params))["items"]

    async def patch(self, kind, namespace, name, change):
        return await self.call(
            "PATCH", _path(kind, namespace, name), change, "application/merge-patch+json"
        )

    async def delete(self, kind, namespace, name=""):
        return await self.call(
            "DELETE", _path(kind, namespace, name), {"propagationPolicy": "Background"}
        )


async def repeat(step, seconds):
    """Like a controller: an object that has just gone, or an API server that restarts, is no failure."""
    while True:
        began = asyncio.get_running_loop().time()
        try:
            await step()
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (400, 422):
                raise
        except httpx.TransportError:
            pass
        await asyncio.sleep(max(0.02, began + seconds - asyncio.get_running_loop().time()))
