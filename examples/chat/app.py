"""A chat in which a risky tool waits for the user's confirmation, or for an approver. See README.md."""

import argparse
import asyncio
import contextlib
import json
import os
import signal
from collections.abc import AsyncIterator
from pathlib import Path

import models
import uvicorn
import views
from pydantic import BaseModel, Field, StrictBool, ValidationError
from redis.asyncio import Redis
from redis.exceptions import RedisError
from sessions import Busy, Session
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from turns import Refused, Turns

from toolcrib import Toolbox, ToolcribError

MAX_BODY = 64 * 1024
POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'"
FAULTS = {
    Refused: lambda _, error: PlainTextResponse(str(error), 409),
    Busy: lambda *_: PlainTextResponse("The assistant is still answering. Try again in a moment.", 409),
    RedisError: lambda *_: PlainTextResponse("The chat is unavailable just now. Try again in a moment.", 503),
}


def order_status(order: int) -> str:
    return f"Order {order} is on its way."


def refund_order(order: int, amount: float) -> str:
    print(f"refund: order {order}, ${amount:.2f}", flush=True)  # A shop would move money here.
    return f"Refunded ${amount:.2f} on order {order}."


class Message(BaseModel):
    """What the user wrote."""

    text: str = Field(min_length=1, max_length=8000)


class Answer(BaseModel):
    """The user's yes or no to one paused call."""

    call: str
    confirmed: StrictBool


async def read(request: Request, shape: type[BaseModel]):
    # Another site's page cannot send this type without a preflight, which nothing here grants.
    if request.headers.get("content-type") != "application/json":
        raise HTTPException(415, "Send application/json.")
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise HTTPException(413, "A request must state its length, and be within 64 KiB.")
    try:
        return shape.model_validate_json(await request.body())
    except ValidationError as error:
        fault = error.errors()[0]
        raise HTTPException(400, ": ".join([*map(str, fault["loc"]), fault["msg"]])) from None


def session_of(request: Request) -> str:
    return str(request.path_params["session"])


class Chat:
    """One replica's web server. `about` is what each view says of the replica."""

    def __init__(self, turns: Turns, port: int, about: dict) -> None:
        self._turns, self._about = turns, about
        routes = [
            Route("/sessions/{session:uuid}", self.conversation),
            Route("/sessions/{session:uuid}/events", self.events),
            Route("/sessions/{session:uuid}/messages", self.message, methods=["POST"]),
            Route("/sessions/{session:uuid}/answers", self.answer, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
        ]
        hosts = Middleware(TrustedHostMiddleware, ["127.0.0.1", "localhost"])
        app = Starlette(routes=routes, middleware=[hosts], exception_handlers=FAULTS)
        options = {"headers": [("Content-Security-Policy", POLICY)], "timeout_graceful_shutdown": 3}
        self.server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, access_log=False, **options))

    async def _view(self, session: Session) -> dict:
        return (await session.progress() or views.view(await session.load())) | self._about

    async def conversation(self, request: Request) -> Response:
        return JSONResponse(await self._view(self._turns.session(session_of(request))))

    async def events(self, request: Request) -> Response:
        """Server-sent events: the conversation as it is, then each change, whichever replica makes it."""
        session = self._turns.session(session_of(request))

        async def stream() -> AsyncIterator[str]:
            last = None
            with contextlib.suppress(RedisError):  # When the stream ends, the page asks why.
                async with contextlib.aclosing(session.changes()) as changes:
                    async for _ in changes:
                        if self.server.should_exit:
                            return
                        if last != (last := await self._view(session)):
                            yield f"data: {json.dumps(last)}\n\n"

        return StreamingResponse(stream(), media_type="text/event-stream")

    async def message(self, request: Request) -> Response:
        await self._turns.message(session_of(request), (await read(request, Message)).text)
        return Response(status_code=202)

    async def answer(self, request: Request) -> Response:
        answer = await read(request, Answer)
        await self._turns.answer(session_of(request), answer.call, answer.confirmed)
        return Response(status_code=202)


async def serve(port: int, namespace: str | None, drain: float) -> None:
    model, url = models.configured(), os.environ.get("TOOLCRIB_REDIS_URL")
    if not url:
        raise SystemExit("Set TOOLCRIB_REDIS_URL: the conversations are kept in Redis.")
    redis = Redis.from_url(url, max_connections=1000, socket_timeout=5)  # Each stream of events holds a connection.
    async with Toolbox.connect(namespace, "chat") as box, redis:
        box.register(order_status)
        box.register(refund_order)
        turns = Turns(box, redis, model)
        about = {"model": None if isinstance(model, models.Scripted) else model.model, "replica": str(port)}
        # Once uvicorn has stopped, it raises the signal again. That would end the process before the turns are saved.
        for stop in signal.SIGTERM, signal.SIGINT:
            signal.signal(stop, lambda *_: None)
        following = asyncio.create_task(turns.follow_approvals())
        await Chat(turns, port, about).server.serve()
        following.cancel()
        await turns.drain(drain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=os.environ.get("CHAT_PORT", 8000))
    parser.add_argument("-n", "--namespace")
    parser.add_argument("--drain", type=float, default=20, help="seconds that turns have to finish, after SIGTERM")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(**vars(parser.parse_args())))
    except ToolcribError as error:
        raise SystemExit(str(error)) from None
