"""Keeps one team's pipelines, runs and demands from being read by every pod of the cluster.

The HTTP port must be reachable for the probes and for Prometheus, and it has no authentication.
`/status` therefore goes by the address at the other end of the connection. Headers such as
`X-Forwarded-For` are never used, because any caller can set them.
"""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from scaler.config.fields import entries
from scaler.text import quoted

# Istio's sidecar passes on the requests of other pods from this loopback address.
_ISTIO_SIDECAR = IPv4Address("127.0.0.6")
_IPV4_MAPPED_PREFIX_BITS = 96


def may_read_status(peer: str | None, networks: Sequence[IPv4Network | IPv6Network]) -> bool:
    """Return whether the caller is on loopback, or in one of the networks of `--status-from`."""
    try:
        address = ip_address(peer or "")
    except ValueError:
        return False

    # A socket that serves both families shows the caller 10.0.0.1 as ::ffff:10.0.0.1.
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped

    if address.is_loopback and address != _ISTIO_SIDECAR:
        return True
    return any(address in network for network in networks)


def parse_networks(text: str) -> tuple[IPv4Network | IPv6Network, ...]:
    """Read a list of networks or single addresses. Raises a ValueError that names a wrong one."""
    return tuple(_parse_network(entry) for entry in entries(text))


def _parse_network(text: str) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError(
            f"{quoted(text)} is not a network, such as 10.244.0.0/16 or fd00::/8"
        ) from None

    # IPv4 callers are compared in their IPv4 form, so their networks must have that form too.
    if isinstance(network, IPv6Network) and (ipv4 := network.network_address.ipv4_mapped):
        return IPv4Network((ipv4, network.prefixlen - _IPV4_MAPPED_PREFIX_BITS))
    return network
