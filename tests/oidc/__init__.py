"""A real OpenID provider, `oidc-provider` from npm, on loopback.

    with oidc.running(users={"ann": {"groups": ["finance"]}}, scopes=["read"]) as provider:
        await provider.add_client("console", client_secret="s", redirect_uris=[...])

It is a process of its own and needs no event loop, so a fixture of any scope can hold it. Its settings:

    users   Claims for each user's ID tokens and access tokens. Any other name can sign in too, with no claims.
    scopes  Scopes that APIs take, beside openid, offline_access, email, profile and groups.
    ttl     Seconds that an access token lasts (600). `idTtl` is the same for ID tokens.
    rotate  Whether each refresh token works only once (true). A second use then revokes the whole grant.

An access token is a JWT whose audience is the request's `resource`, or else the client's. With neither it is opaque.
A client with a secret may use client credentials and token exchange, which adds an `act` claim. A client with
redirect URIs may use authorization codes and refresh tokens. Clients can also register themselves.
"""

import asyncio
import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp

from tests import node


class Provider:
    def __init__(self, issuer):
        self.issuer = issuer
        self.authorization_url, self.token_url = f"{issuer}/auth", f"{issuer}/token"

    async def _control(self, name, body):
        async with aiohttp.request("POST", f"{self.issuer}/test/{name}", json=body) as response:
            assert response.ok, await response.text()
            return await response.json(content_type=None)

    async def add_client(self, client_id, **metadata):
        """Adds or replaces a client. Takes OAuth's client metadata, and `resource`: its tokens' default audience."""
        await self._control("client", {"client_id": client_id} | metadata)

    async def change(self, **settings):
        """Changes `users`, `ttl`, `idTtl` or `rotate`."""
        await self._control("settings", settings)

    async def token(self, **claims):
        """An access token with these claims, such as `sub` and `aud`, for a test that needs no sign-in."""
        return await self._control("sign", claims)

    async def grants(self, **having):
        """The token endpoint's responses so far, each with its `grant_type`, `client_id` and `user`."""
        return [grant for grant in await self._control("grants", {}) if having.items() <= grant.items()]

    async def sign_in(self, page, user):
        """Fills in the sign-in form, which the browser is showing or is about to."""
        await page.fill("input[name=login]", user)
        await page.get_by_role("button", name="Sign in").click()


async def _command():
    folder = await node.installed("oidc-provider@9.16.1", major=22)
    return await node.program(22), Path(__file__).with_name("provider.mjs"), folder


@contextlib.contextmanager
def running(**settings):
    with ThreadPoolExecutor() as thread:  # This thread may have an event loop running already.
        command = thread.submit(asyncio.run, _command()).result()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, json.dumps(settings)], text=True, **pipes) as process:
        yield Provider(next(line.strip() for line in process.stdout if line.startswith("http://")))
