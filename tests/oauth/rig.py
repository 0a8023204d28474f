"""A real provider, and an API that takes its tokens."""

import uuid

import aiohttp
import jwt
import pytest
from aiohttp import web
from yarl import URL

from tests import oidc
from tests.harness import ANY_OBJECT, secret, tool, until
from toolcrib.clients.oauth.server import Token
from toolcrib.clients.oauth.tokens import origin_of
from toolcrib.clients.oauth.vault import Contents, Vault
from toolcrib.resources.auth import Auth
from toolcrib.resources.connection import CONNECTION, CONNECTION_KEY, connection_name
from toolcrib.resources.kinds import SECRET as SECRET_KIND

AUDIENCE = "https://api.example.com"
CLIENT_SECRET = "PLANTED client+secret/7"
SECRET = secret("oauth", secret=CLIENT_SECRET)
CHALLENGE = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
QUICK = {"interval": "20ms", "unhealthyThreshold": 1}


@pytest.fixture(scope="module")
def provider():
    with oidc.running(scopes=["read", "write"]) as running:
        yield running


class Client:
    """A client of the provider that one test has to itself."""

    def __init__(self, provider):
        self.provider, self.id = provider, uuid.uuid4().hex

    async def register(self, client_secret=CLIENT_SECRET, **metadata):
        await self.provider.add_client(self.id, client_secret=client_secret, resource=AUDIENCE, **metadata)

    def auth(self, grant="clientCredentials", **changes):
        settings = {"tokenUrl": self.provider.token_url, "clientId": self.id, "scopes": ["read"]}
        settings["clientSecret"] = {"secretKeyRef": {"name": "oauth", "key": "secret"}}
        if grant == "tokenExchange":
            settings["audience"] = AUDIENCE
        if grant == "user":
            settings["authorizationUrl"] = self.provider.authorization_url
        return {grant: settings | changes}

    async def authorize(self, user, url):
        """Signs in at an authorization URL with no browser, and gives the query that the provider sends back."""
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
            form = await session.get(url)
            step = await session.post(form.url, data={"login": user}, allow_redirects=False)
            while "code" not in (to := step.url.join(URL(step.headers["Location"]))).query:
                step = await session.get(to, allow_redirects=False)
        return to.query

    async def grants(self, **having):
        return await self.provider.grants(client_id=self.id, **having)


@pytest.fixture
async def client(provider):
    await provider.change(ttl=600, rotate=True)
    await (made := Client(provider)).register()
    return made


class Api:
    """Checks each request's token, and says whose it is. It also gives the token back, as a careless API might."""

    def __init__(self, upstream, key):
        self.url, self.requests, self._key = upstream.url, upstream.requests, key
        self.rejected, self.challenge, self.ran = set(), CHALLENGE, []
        upstream.answer = self._answer

    @property
    def tokens(self):
        return [request["headers"].get("Authorization", "").removeprefix("Bearer ") for request in self.requests]

    async def _answer(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        try:  # The provider rounds the time of expiry down to a second.
            claims = jwt.decode(token, self._key, audience=AUDIENCE, leeway=1)
        except jwt.PyJWTError:
            claims = None
        if not claims or self.rejected & {token, "all"}:
            return web.Response(status=401, text=f"not {token}", headers=self.challenge)
        self.ran.append(claims["sub"])
        answer = {"sub": claims["sub"], "scope": claims.get("scope"), "query": dict(request.query), "token": token}
        return web.json_response(answer, status=int(request.query.get("status", 200)))

    def tool(self, auth, name="t", method="GET", **spec):
        return tool(name, http={"url": self.url, "method": method, "auth": auth}, **{"parameters": ANY_OBJECT} | spec)


@pytest.fixture
async def apis(provider, upstreams):
    async with aiohttp.request("GET", f"{provider.issuer}/jwks") as response:
        key = jwt.PyJWK((await response.json())["keys"][0])

    async def start():
        return Api(await upstreams(), key)

    return start


@pytest.fixture
async def api(apis):
    return await apis()


async def connect_directly(space, auth, url, user, access, refresh=None, renew_at=None, tenant=None):
    """Stores a connection as the console does, for a test that is not about the browser. Gives its name."""
    await until(lambda: space.cluster.get(SECRET_KIND, CONNECTION_KEY))
    grant, origin, vault = Auth.read(auth).user, origin_of(url), Vault(space.cluster, space.name)
    await vault.load()
    name = connection_name(grant, origin, user, tenant)
    spec = {
        "user": user,
        "origin": origin,
        "sealed": vault.seal(name, Contents(Token(access, renew_at, refresh), grant)),
    }
    await space.cluster.create(CONNECTION, CONNECTION.new({"name": name}, spec=spec))
    return name
