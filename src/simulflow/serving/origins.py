"""Checks of a request's Host and Origin headers, against cross-site use and DNS rebinding."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from simulflow.errors import SimulflowError

_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_origin(address: str) -> str:
    """Return the origin of the URL `address`, as a browser sends it in the Origin header."""
    with suppress(ValueError):
        parts = urlsplit(address.strip().lower())
        if parts.scheme in _DEFAULT_PORTS and parts.hostname:
            host = parts.netloc.removesuffix(f":{_DEFAULT_PORTS[parts.scheme]}")
            return f"{parts.scheme}://{host}"
    raise SimulflowError(
        f"--allow-origin needs a scheme and a host, as https://example.org: {address}"
    )


def is_request_allowed(host: str, origin: str | None, allowed_origins: Sequence[str]) -> bool:
    """Check a request's `host` and `origin` headers. Clients other than browsers send no origin."""
    server_origin = f"http://{host}".lower()
    return _is_trusted_host(host, allowed_origins) and (origin or server_origin).lower() in (
        server_origin,
        *allowed_origins,
    )


def _is_trusted_host(host: str, allowed_origins: Sequence[str]) -> bool:
    """Another site can resolve its domain to this machine, but not an IP address or localhost."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        trusted_names = ("localhost", *(urlsplit(origin).hostname for origin in allowed_origins))
        return name in trusted_names or bool(ipaddress.ip_address(name))
    return False
