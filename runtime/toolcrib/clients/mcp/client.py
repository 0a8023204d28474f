"""A client of MCP servers.

The SDK's client has an HTTP stack of its own. This one sends through HttpClient, which checks each address as it is
dialled and asks once more whether the call may start. It also bounds an answer as it arrives, and keeps its exact text.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from yarl import URL

from toolcrib.clients.http import HttpClient
from toolcrib.clients.mcp.questions import Questions, SideStream
from toolcrib.clients.mcp.sessions import SessionKey, Sessions, Slot
from toolcrib.clients.mcp.wire import CLIENT, STATELESS, WITH_FORMS, WITH_SESSIONS, Answer, McpRequest, Session
from toolcrib.core.background import Background
from toolcrib.core.caller import Caller
from toolcrib.core.jsontext import Json
from toolcrib.core.messages import Abandoned
from toolcrib.core.reasons import Reason
from toolcrib.core.result import Halt, failed, outcome_unknown, unavailable
from toolcrib.core.stdio import NOT_SENT

MAX_PAGES = 1000
_MAX_STALE_PAGES = 20
MAX_LIST_BYTES = 16 * 2**20
_HANDSHAKE_SECONDS = 10
_NOTICE_SECONDS = 1
_HEADER_MISMATCH = -32020
_EVERY_CAPABILITY: Json = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {},
    "roots": {},
    "tasks": {"requests": {"elicitation": {"create": {}}, "sampling": {"createMessage": {}}}},
}


class McpClient:
    """Lists and calls the tools of any number of servers. It never repeats a call that may have run."""

    def __init__(self, http_client: HttpClient) -> None:
        self._http_client = http_client
        self._sessions = Sessions()
        self._ids = itertools.count(1)
        self._background = Background()
        self._notices: set[asyncio.Task[None]] = set()

    async def list_tools(self, url: str, headers: dict[str, str]) -> list[Json]:
        """Objects that have a name, and are otherwise unchecked. Errors quote nothing that the server said."""
        key = SessionKey.of(url, headers, None, asks=True)
        return await self._pages(lambda request: self._request(key, request), WITH_FORMS)

    async def survey(self, url: str, headers: dict[str, str]) -> tuple[list[Json], list[str]]:
        """The tools that the server lists for a client that can do everything, and which other lists it has.

        Some servers leave out a tool whose needs the client cannot meet. This finds those, in a session of its own.
        """
        session = await self._open(URL(url), headers, _EVERY_CAPABILITY)
        if isinstance(session, str):
            raise unavailable(Reason.UPSTREAM, session)
        try:
            tools = await self._pages(lambda request: session.ask(next(self._ids), request), _EVERY_CAPABILITY)
            others = [kind for kind in ("prompts", "resources") if kind in session.offers]
            return tools, [k for k in others if ((await self._ask(session, f"{k}/list", {})).result or {}).get(k)]
        finally:
            if session.id:
                self._notify(session.end)

    async def _pages(self, send: Callable[[McpRequest], Awaitable[Answer]], capabilities: Json) -> list[Json]:
        """Follows the cursors of `tools/list`.

        An empty cursor is a cursor, but some servers write it on their last page. Asked for the next, they refuse or
        start again. Others repeat a cursor, or never stop giving one. In each case the list ends with what has come.
        """
        room, stale_pages = MAX_LIST_BYTES, 0
        tools: list[Json] = []
        seen: dict[str, Json] = {}
        cursors: set[str | int] = set()
        params: Json = {}
        for _ in range(MAX_PAGES):
            try:
                answer = await send(McpRequest("tools/list", params, room, capabilities=capabilities))
            except Halt as halt:
                too_long = f"The MCP server's list is over the limit of {MAX_LIST_BYTES // 2**20} MiB."
                raise unavailable(Reason.UPSTREAM, _cause(halt, too_long)) from None
            if params.get("cursor") == "" and (answer.error or answer.status in (400, 422, 500)):
                return tools
            page, cursor = _page(answer, first=not params)
            fresh = [tool for tool in page if seen.get(tool["name"]) != tool]
            stale_pages = 0 if any(tool["name"] not in seen for tool in page) else stale_pages + 1
            if stale_pages and (cursor in cursors or stale_pages >= _MAX_STALE_PAGES):
                return tools
            tools += fresh
            if cursor is None:
                return tools
            seen |= {tool["name"]: tool for tool in fresh}
            cursors.add(cursor)
            params, room = {"cursor": cursor}, room - len(answer.data)
        raise unavailable(Reason.UPSTREAM, f"The MCP server's list is over the limit of {MAX_PAGES:,} pages.")

    async def call_tool(self, url: str, headers: dict[str, str], caller: Caller, request: McpRequest) -> Answer:
        """Sends a call, or a read of what one linked to, in the caller's own session.

        Gives an answer that has a result, or raises Halt.
        """
        answer = await self._request(SessionKey.of(url, headers, caller, bool(request.on_question)), request)
        if answer.result is not None:
            return answer
        why = answer.fault("the call" if request.method == "tools/call" else request.method)
        if type(said := answer.error.get("message")) is str:
            why += f" It said: {said}"
        if answer.status in (502, 504):  # A proxy says these when it has lost sight of the server.
            raise outcome_unknown(why)
        turned_away = answer.status == 401 or (answer.refused and answer.error.get("code") == _HEADER_MISMATCH)
        turned_away |= answer.status == 503 and answer.error.get("code") == NOT_SENT
        raise unavailable(Reason.UPSTREAM, why) if turned_away else failed(Reason.UPSTREAM, why)

    async def _request(self, key: SessionKey, request: McpRequest) -> Answer:
        """Sends the request a second time, in a new session, only if the server has lost the first session."""
        for _ in range(2):
            slot = self._sessions.find(key) or self._new_slot(key)
            slot.requests += 1
            try:
                session = slot.opening.result() if slot.opening.done() else await asyncio.shield(slot.opening)
                if isinstance(session, str):
                    raise unavailable(Reason.UPSTREAM, session)
                id = next(self._ids)
                try:
                    if session.stateless or not (request.on_log or request.on_question):
                        answer = await session.ask(id, request)
                    else:
                        answer = await self._ask_and_listen(slot, session, id, request)
                except (asyncio.CancelledError, Abandoned):
                    if not session.stateless:  # Without sessions, closing the connection is the notice.
                        self._notify(session.tell, {"method": "notifications/cancelled", "params": {"requestId": id}})
                    raise
                if not (answer.refused and await self._is_lost(session)):
                    return answer
                self._sessions.remove(slot)
                if slot.side_stream:
                    slot.side_stream.close()
            finally:
                slot.requests -= 1
                for evicted in self._sessions.evict():
                    self._end(evicted)
        cause = f"{answer.fault(request.method)} It does not keep to the session that it just began."
        raise unavailable(Reason.UPSTREAM, cause)

    async def _ask_and_listen(self, slot: Slot, session: Session, id: int, request: McpRequest) -> Answer:
        """Sends a request whose caller wants log messages or takes questions, to a server that has sessions."""
        if request.on_log and session.id and "logging" in session.offers:  # Some send none until they are asked.
            slot.logging = slot.logging or self._notify(self._ask, session, "logging/setLevel", {"level": "debug"})
            if not slot.logging.done():
                await asyncio.shield(slot.logging)
        if not request.on_question:
            return await session.ask(id, request)
        questions = Questions(session, request)
        if not session.id:  # Then callers share the session, and only what comes on the call's own stream is theirs.
            return await questions.during(id)
        side = slot.side_stream = slot.side_stream or SideStream(session)
        await side.open()
        side.calls.append(questions)
        try:
            return await questions.during(id)
        finally:
            side.calls.remove(questions)

    async def _is_lost(self, session: Session) -> bool:
        """A tool that ran can cause a 400 or 404 too. It is the session's only if a harmless request gets one."""
        try:
            return (await self._ask(session, "server/discover" if session.stateless else "ping", {})).refused
        except Halt:
            return False

    async def _ask(self, session: Session, method: str, params: Json) -> Answer:
        return await session.ask(next(self._ids), McpRequest(method, params))

    def _new_slot(self, key: SessionKey) -> Slot:
        """The handshake is a task of its own, so that one call's time-out does not end it for others that wait."""

        async def opening() -> Session | str:
            session = await self._open(URL(key.url), dict(key.headers), WITH_FORMS if key.asks else {})
            if isinstance(session, Session) and not session.id:
                self._sessions.share(slot)
            return session

        self._sessions.add(slot := Slot(key, self._background.start(opening())))
        return slot

    def _end(self, slot: Slot) -> None:
        if slot.side_stream:
            slot.side_stream.close()
        if (session := slot.session) and session.id:
            self._notify(session.end)

    async def _open(self, url: URL, headers: dict[str, str], capabilities: Json) -> Session | str:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                session = Session(self._http_client, url, headers, STATELESS)
                with contextlib.suppress(Halt):  # An older server may answer this with anything at all.
                    found = (await self._ask(session, "server/discover", {})).result or {}
                    if type(revisions := found.get("supportedVersions")) is list and STATELESS in revisions:
                        session.offers = _offers(found)
                        return session
                return await self._initialize(url, headers, capabilities)
        except TimeoutError:
            return f"The MCP server did not finish its handshake within {_HANDSHAKE_SECONDS} s."
        except Halt as halt:
            return _cause(halt, "The MCP server's handshake is over the limit of 1 MiB.")

    async def _initialize(self, url: URL, headers: dict[str, str], capabilities: Json) -> Session | str:
        hello = {"protocolVersion": WITH_SESSIONS[0], "capabilities": capabilities, "clientInfo": CLIENT}
        answer = await self._ask(Session(self._http_client, url, headers), "initialize", hello)
        if answer.result is None:
            return answer.fault("initialize")
        revision, id = answer.result.get("protocolVersion"), answer.response.headers.get("mcp-session-id")
        if revision not in WITH_SESSIONS:
            return f"The MCP server speaks none of the revisions {', '.join((STATELESS, *WITH_SESSIONS))}."
        if id and not (id.isascii() and id.isprintable()):
            return "The MCP server's session ID is not printable ASCII."
        session = Session(self._http_client, url, headers, revision, id, _offers(answer.result))
        await session.tell({"method": "notifications/initialized"})
        return session

    def _notify(self, send: Callable[..., Awaitable[object]], *arguments: Any) -> asyncio.Task[None]:
        """Sends in the background what is only a courtesy to the server, and ignores any failure."""

        async def attempt() -> None:
            with contextlib.suppress(Halt, TimeoutError):
                async with asyncio.timeout(_NOTICE_SECONDS):
                    await send(*arguments)

        self._notices.add(task := self._background.start(attempt()))
        task.add_done_callback(self._notices.discard)
        return task

    async def close(self) -> None:
        """Ends the sessions. It comes before the HttpClient's own `close`."""
        await asyncio.gather(*self._notices, return_exceptions=True)
        for slot in self._sessions:
            self._sessions.remove(slot)
            self._end(slot)
        await asyncio.gather(*self._notices, return_exceptions=True)
        await self._background.aclose()


def _offers(handshake: Json) -> Json:
    capabilities = handshake.get("capabilities")
    return capabilities if type(capabilities) is dict else {}


def _page(answer: Answer, *, first: bool) -> tuple[list[Json], str | int | None]:
    """The tools in an answer to `tools/list`, and the next cursor."""
    if (result := answer.result) is None:
        raise unavailable(Reason.UPSTREAM, answer.fault("tools/list"))
    page, cursor = result.get("tools"), result.get("nextCursor")
    if page is None and not first:
        page = []
    if type(page) is not list or not all(type(tool) is dict and type(tool.get("name")) is str for tool in page):
        raise unavailable(Reason.UPSTREAM, "The MCP server's `tools` is not a list of objects with names.")
    if cursor is not None and type(cursor) not in (str, int):
        raise unavailable(Reason.UPSTREAM, "The MCP server's `nextCursor` is not a string.")
    return page, cursor


def _cause(halt: Halt, too_long: str) -> str:
    """Without what it says of a call's fate, which is untrue of a request that is not the call."""
    return too_long if halt.reason == Reason.OUTPUT_TOO_LARGE else halt.cause
