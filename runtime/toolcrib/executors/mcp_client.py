"""A client of MCP servers. Unlike the SDK's, it goes through our guards and never repeats a call that may have run."""

import asyncio
import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

from yarl import URL

from toolcrib.core.background import Background
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, failed, unavailable
from toolcrib.executors.mcp_wire import CLIENT, STATELESS, WITH_SESSIONS, Answer, Session
from toolcrib.executors.outbound import Outbound

MAX_SESSIONS = 1024
MAX_PAGES = 1000
MAX_LIST_BYTES = 16 * 2**20
_HANDSHAKE_BYTES = 2**20
_HANDSHAKE_SECONDS = 10
_NOTICE_SECONDS = 1
_HEADER_MISMATCH = -32020

_Key = tuple[str, frozenset[tuple[str, str]]]
_Opening = asyncio.Task[Session | str]
"""Gives the session, or why there is none: each call that waits for it needs a Halt of its own."""


class McpClient:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._sessions: OrderedDict[_Key, _Opening] = OrderedDict()
        self._ids = itertools.count(1)
        self._background = Background()
        self._notices: set[asyncio.Task[None]] = set()

    async def list_tools(self, url: str, headers: dict[str, str]) -> list[Json]:
        """Objects that have a name, and are otherwise unchecked. Errors quote nothing that the server said."""
        tools: list[Json] = []
        params: Json = {}
        room = MAX_LIST_BYTES
        for _ in range(MAX_PAGES):
            try:
                answer = await self._request(url, headers, "tools/list", params, room)
            except Halt as halt:
                too_long = f"The MCP server's list is over the limit of {MAX_LIST_BYTES // 2**20} MiB."
                raise unavailable("upstream", _cause(halt, too_long)) from None
            if (result := answer.result) is None:
                raise unavailable("upstream", answer.fault("tools/list"))
            page, cursor = result.get("tools"), result.get("nextCursor")
            if type(page) is not list or not all(type(t) is dict and type(t.get("name")) is str for t in page):
                raise unavailable("upstream", "The MCP server's `tools` is not a list of objects with names.")
            tools += page
            if cursor is None or cursor == "":
                return tools
            if type(cursor) is not str:
                raise unavailable("upstream", "The MCP server's `nextCursor` is not a string.")
            params, room = {"cursor": cursor}, room - answer.size
        raise unavailable("upstream", f"The MCP server's list is over the limit of {MAX_PAGES:,} pages.")

    async def call_tool(
        self, url: str, headers: dict[str, str], params: Json, *, schema: Any, limit: int, proceed: Callable[[], None]
    ) -> Json:
        """Gives the result of `tools/call`. `proceed` is asked right before sending, and may raise Halt."""
        answer = await self._request(url, headers, "tools/call", params, limit, schema, proceed)
        if (result := answer.result) is not None:
            return result
        why = answer.fault("the call")
        if type(said := answer.error.get("message")) is str:
            why += f" It said: {said}"
        turned_away = answer.status == 401 or (answer.refused and answer.error.get("code") == _HEADER_MISMATCH)
        raise unavailable("upstream", why) if turned_away else failed("upstream", why)

    async def _request(
        self,
        url: str,
        headers: dict[str, str],
        method: str,
        params: Json,
        limit: int,
        schema: Any = None,
        proceed: Callable[[], None] = lambda: None,
    ) -> Answer:
        key = url, frozenset(headers.items())
        for _ in range(2):
            opening = self._opening(key)
            session = opening.result() if opening.done() else await asyncio.shield(opening)
            if isinstance(session, str):
                raise unavailable("upstream", session)
            id = next(self._ids)
            try:
                answer = await session.ask(id, method, params, limit, schema, proceed)
            except asyncio.CancelledError:
                if not session.stateless:  # Without sessions, closing the connection is the notice.
                    self._notify(session.tell, {"method": "notifications/cancelled", "params": {"requestId": id}})
                raise
            if not (answer.refused and await self._is_lost(session)):
                return answer
            if self._sessions.get(key) is opening:
                del self._sessions[key]
        raise unavailable("upstream", f"{answer.fault(method)} It does not keep to the session that it just began.")

    async def _is_lost(self, session: Session) -> bool:
        """A tool that ran can cause a 400 or 404 too. It is the session's only if a harmless request gets one."""
        try:
            return (await self._ask(session, "server/discover" if session.stateless else "ping", {})).refused
        except Halt:
            return False

    async def _ask(self, session: Session, method: str, params: Json) -> Answer:
        return await session.ask(next(self._ids), method, params, _HANDSHAKE_BYTES)

    def _opening(self, key: _Key) -> _Opening:
        """A task of its own, so that one caller's time-out does not end the handshake that others wait for."""
        opening = self._sessions.get(key)
        if opening is None or (opening.done() and not _opened(opening)):
            opening = self._sessions[key] = self._background.start(self._open(URL(key[0]), dict(key[1])))
        self._sessions.move_to_end(key)
        if len(self._sessions) > MAX_SESSIONS:  # Not ended, as a call may be running in it. The server expires it.
            self._sessions.popitem(last=False)
        return opening

    async def _open(self, url: URL, headers: dict[str, str]) -> Session | str:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                session = Session(self._outbound, url, headers, STATELESS)
                with contextlib.suppress(Halt):  # An older server may answer this with anything at all.
                    found = (await self._ask(session, "server/discover", {})).result or {}
                    if type(revisions := found.get("supportedVersions")) is list and STATELESS in revisions:
                        return session
                return await self._initialize(url, headers)
        except TimeoutError:
            return f"The MCP server did not finish its handshake within {_HANDSHAKE_SECONDS} s."
        except Halt as halt:
            return _cause(halt, "The MCP server's handshake is over the limit of 1 MiB.")

    async def _initialize(self, url: URL, headers: dict[str, str]) -> Session | str:
        hello = {"protocolVersion": WITH_SESSIONS[0], "capabilities": {}, "clientInfo": CLIENT}
        answer = await self._ask(Session(self._outbound, url, headers), "initialize", hello)
        if answer.result is None:
            return answer.fault("initialize")
        revision, id = answer.result.get("protocolVersion"), answer.response.headers.get("mcp-session-id")
        if revision not in WITH_SESSIONS:
            return f"The MCP server speaks none of the revisions {', '.join((STATELESS, *WITH_SESSIONS))}."
        if id and not (id.isascii() and id.isprintable()):
            return "The MCP server's session ID is not printable ASCII."
        session = Session(self._outbound, url, headers, revision, id)
        await session.tell({"method": "notifications/initialized"})
        return session

    def _notify(self, send: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        """For what is only a courtesy to the server."""

        async def attempt() -> None:
            with contextlib.suppress(Halt, TimeoutError):
                async with asyncio.timeout(_NOTICE_SECONDS):
                    await send(*arguments)

        self._notices.add(task := self._background.start(attempt()))
        task.add_done_callback(self._notices.discard)

    async def close(self) -> None:
        """Ends the sessions. It comes before the Outbound's own `close`."""
        await asyncio.gather(*self._notices, return_exceptions=True)
        for opening in self._sessions.values():
            if (session := _opened(opening)) and session.id:
                self._notify(session.end)
        self._sessions.clear()
        await asyncio.gather(*self._notices, return_exceptions=True)
        await self._background.aclose()


def _opened(opening: _Opening) -> Session | None:
    ended_well = opening.done() and not opening.cancelled() and not opening.exception()
    return session if ended_well and isinstance(session := opening.result(), Session) else None


def _cause(halt: Halt, too_long: str) -> str:
    """Without what it says of a call's fate, which is untrue of a request that is not the call."""
    if halt.result.reason == "output_too_large":
        return too_long
    return halt.result.text.partition("\n")[0].partition(" The call did not run.")[0]
