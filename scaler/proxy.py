"""The proxy for an address, by `HTTPS_PROXY` and `NO_PROXY`."""

from contextlib import suppress

import httpx
from requests.utils import get_environ_proxies

from scaler.failure import ErrorKind, Failure


def proxy_for(url: str) -> str | None:
    """httpx's own rule fails on an IPv6 range in `NO_PROXY`, and ignores IPv4 ranges."""
    proxies, scheme = get_environ_proxies(url), url.partition(":")[0]
    # Other programs may have a SOCKS proxy in ALL_PROXY, which is not meant for us.
    name = "all" if scheme not in proxies and "socks" not in proxies.get("all", "") else scheme
    if not (proxy := proxies.get(name)):
        return None
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(proxy if "://" in proxy else f"http://{proxy}")
        is_cut = "@" in parsed.raw_path.decode() + parsed.fragment
        if parsed.scheme in ("http", "https") and parsed.host and not is_cut:
            return str(parsed)
    # Not its value, which can hold a password.
    why = "is no http or https URL; percent-encode any # or / in its password"
    raise Failure(ErrorKind.UNFIT, f"the server's {name.upper()}_PROXY {why}")
