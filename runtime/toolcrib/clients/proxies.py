"""Which proxy a request goes through, by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

aiohttp's own `trust_env` will not do: it also sends the passwords in ~/.netrc, and it reads no address ranges, which
every cluster's `NO_PROXY` holds.
"""

import ipaddress
from urllib.request import getproxies_environment

from yarl import URL

# A proxy stands outside the pod and the cluster, where these names mean nothing or something else.
_NEAR = "localhost,127.0.0.0/8,::1,svc,cluster.local,metadata.google.internal"


class Proxies:
    """The proxy settings that the environment held when this was made."""

    def __init__(self) -> None:
        settings = getproxies_environment()
        self._by_scheme = {scheme: value.strip() for scheme, value in settings.items() if scheme in ("http", "https")}
        self._ranges: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        self._domains: list[str] = []
        for entry in f"{_NEAR},{settings.get('no', '')}".lower().replace(",", " ").split():
            if entry == "*":
                self._by_scheme.clear()
            try:
                self._ranges.append(ipaddress.ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self._domains.append("." + entry.lstrip("*").strip("."))

    def route(self, url: URL) -> URL | None:
        """The proxy for `url`, or None to connect directly. Raises ValueError if the setting cannot be used."""
        setting = self._by_scheme.get(url.scheme)
        if not setting or self._is_exempt(url):
            return None
        try:
            proxy = URL(setting if "://" in setting else f"http://{setting}")
            if proxy.scheme in ("http", "https") and proxy.host and proxy.port:
                return proxy
        except ValueError:
            pass  # Its text could quote the proxy's password.
        raise ValueError(f"{url.scheme.upper()}_PROXY is not an http or https address")

    def _is_exempt(self, url: URL) -> bool:
        host = (url.host_subcomponent or "").rstrip(".")
        if any(f".{name}".endswith(tuple(self._domains)) for name in (host, f"{host}:{url.port}")):
            return True
        try:
            address = ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return "." not in host  # A Service in the same namespace.
        return any(address in network for network in self._ranges)
