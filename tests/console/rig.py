"""What the console's tests share."""

import itertools

from yarl import URL

SECRET = "a secret:+%"
USERS = {
    "fay": {"groups": ["finance"]},
    "sam": {"groups": ["sales"]},
    "many": {"groups": [f"a-group-with-a-long-name-{number}" for number in range(500)]},
}


def values(namespace, url, issuer, **more):
    oidc = {
        "issuer": issuer,
        "clientId": "console",
        "scopes": ["groups"],
        "userPrefix": "oidc:",
        "groupsPrefix": "oidc:",
    }
    console = {"enabled": True, "url": url, "oidc": oidc} | more
    return {"namespaces": [namespace], "clusterWide": False, "console": console}


class Visitor:
    """A browser's cookies and redirects, and a load balancer with no stickiness."""

    def __init__(self, http, origin, replicas):
        self._http, self.origin, self._replicas = http, origin, itertools.cycle(replicas)
        self.cookies, self._at_provider = {}, {}

    async def send(self, url, method="GET", headers=None, **options):
        ours = url.startswith(("/", self.origin))
        jar = self.cookies if ours else self._at_provider
        url = next(self._replicas) + url.removeprefix(self.origin) if ours else url
        headers = {"Origin": self.origin} if headers is None and ours else headers or {}
        headers = headers | {"Cookie": "; ".join(f"{name}={value}" for name, value in jar.items())}
        response = await self._http.request(method, url, headers=headers, allow_redirects=False, **options)
        await response.read()
        for name, cookie in response.cookies.items():
            jar[name] = cookie.value
            if not cookie.value:
                del jar[name]
        return response

    async def begin(self, path="/"):
        """Gives the provider's address."""
        return (await self.send("/auth/sign-in", params={"next": path})).headers["Location"]

    async def at_provider(self, url, **form):
        """Gives the address that the provider sends the browser back to."""
        while not url.startswith(self.origin):
            response = await self.send(url)
            if response.status == 200:
                response = await self.send(url, "POST", data=form)
            url = str(URL(url).join(URL(response.headers["Location"])))
        return url

    async def sign_in(self, user, path="/"):
        return await self.send(await self.at_provider(await self.begin(path), login=user))

    async def viewer(self):
        return (await (await self.send("/api/session")).json()).get("viewer")
