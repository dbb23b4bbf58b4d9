"""Chooses the proxy for an address from `HTTPS_PROXY`, `NO_PROXY` and the related variables.

httpx can read these variables itself, but it fails on an IPv6 range in `NO_PROXY` and ignores IPv4
ranges. This module therefore uses the rules of the requests library.
"""

import httpx
from requests.utils import get_environ_proxies

from scaler.failure import ErrorKind, Failure


def proxy_for(url: str) -> str | None:
    """Return the URL of the proxy to use for `url`, or None to connect directly.

    Raise a Failure if the environment variable does not hold a usable URL.
    """
    proxies = get_environ_proxies(url)
    scheme = url.partition(":")[0]

    # ALL_PROXY is the fallback. A SOCKS proxy in it is meant for other programs, and is ignored.
    use_all_proxy = scheme not in proxies and "socks" not in proxies.get("all", "")
    variable_prefix = "all" if use_all_proxy else scheme

    value = proxies.get(variable_prefix)
    if not value:
        return None

    proxy_url = _parse_proxy_url(value)
    if proxy_url is None:
        # The message leaves out the variable's value, which can contain a password.
        raise Failure(
            ErrorKind.MISCONFIGURED,
            f"the server's {variable_prefix.upper()}_PROXY is not a valid http:// or https:// URL; "
            "write it like http://proxy.example:3128, and if it has a password, "
            "write any # in the password as %23 and any / as %2F",
        )
    return proxy_url


def _parse_proxy_url(value: str) -> str | None:
    """Return the value as a full http or https URL, or None if it is not such a URL."""
    if "://" not in value:
        value = f"http://{value}"
    try:
        url = httpx.URL(value)
        after_host = url.raw_path.decode() + url.fragment
        if url.scheme not in ("http", "https") or not url.host:
            return None
    except httpx.InvalidURL:
        return None

    # A / or # in the password ends the host too early. In http://me:12/34@proxy the host is "me",
    # and the @ lands in the path.
    if "@" in after_host:
        return None
    return str(url)
