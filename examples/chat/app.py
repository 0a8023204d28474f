"""A chat in which a risky tool waits for the user's confirmation. See README.md."""

import argparse
import asyncio
import contextlib
import json
import logging
import os
from pathlib import Path

import models
import uvicorn
from agentscope.agent import Agent
from agentscope.event import ConfirmResult, ModelCallStartEvent, UserConfirmResultEvent, UserInterruptEvent
from agentscope.message import UserMsg
from agentscope.state import AgentState
from pydantic import BaseModel, Field, StrictBool, ValidationError
from redis.asyncio import Redis
from sessions import Session
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from toolcrib import Caller, Toolbox, ToolcribError
from toolcrib.integrations.agentscope import ToolcribMiddleware, pending

NAME, PROMPT = "assistant", "You help a shop's customers with their orders. Be brief."
MAX_BODY = 64 * 1024
POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'"


def order_status(order: int) -> str:
    return f"Order {order} is on its way."


def refund_order(order: int, amount: float) -> str:
    print(f"refund: order {order}, ${amount:.2f}", flush=True)  # A shop would move money here.
    return f"Refunded ${amount:.2f} on order {order}."


def caller_of(state: AgentState) -> Caller:
    return Caller(user="guest", session=state.session_id)  # A real service takes the user from its login.


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=8000)


class Answer(BaseModel):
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


def transcript(state: AgentState):
    for message in state.context:
        for block in message.content:
            if block.type == "text":
                yield {"from": message.role, "text": block.text}
            elif block.type == "tool_result":
                parts = [block.output] if isinstance(block.output, str) else block.output
                text = "\n".join(part if isinstance(part, str) else getattr(part, "text", "") for part in parts)
                text = text.removeprefix("<system-reminder>").removesuffix("</system-reminder>")
                lost = block.metadata.get("toolcrib", {}).get("reason") == "outcome_unknown"
                yield {"from": "tool", "tool": block.name, "state": "unknown" if lost else block.state, "text": text}


class Chat:
    def __init__(self, box: Toolbox, redis: Redis, model, replica: str) -> None:
        self.box, self.redis, self.model, self.replica = box, redis, model, replica

    def session(self, request: Request) -> Session:
        return Session(self.redis, self.box.namespace, str(request.path_params["session"]))

    def view(self, state: AgentState) -> dict:
        return {
            "lines": list(transcript(state)),
            "pending": [
                # As text, since JavaScript would round a long number.
                about | {"call": call, "arguments": json.dumps(about["arguments"], indent=2, ensure_ascii=False)}
                for call, about in pending(state).items()
            ],
            "model": None if isinstance(self.model, models.Scripted) else self.model.model,
            "replica": self.replica,
        }

    async def events(self, request: Request) -> Response:
        return StreamingResponse(self.session(request).events(self.view), media_type="text/event-stream")

    async def message(self, request: Request) -> Response:
        said = UserMsg("user", (await read(request, Message)).text)

        async def inputs(state: AgentState) -> list:
            await self.box.cancel_pending(caller_of(state))
            return [UserInterruptEvent(reply_id=state.reply_id), said]  # The interrupt ends a pause, if there is one.

        return await self.turn(request, inputs)

    async def answer(self, request: Request) -> Response:
        answer = await read(request, Answer)

        async def inputs(state: AgentState) -> list:
            calls = [call for call in state.get_awaiting_tool_calls(NAME) if call.id == answer.call]
            if not calls:
                raise HTTPException(409, "That call is no longer waiting.")
            result = ConfirmResult(confirmed=answer.confirmed, tool_call=calls[0])
            return [UserConfirmResultEvent(reply_id=state.reply_id, confirm_results=[result])]

        return await self.turn(request, inputs)

    async def turn(self, request: Request, inputs) -> Response:
        """Goes on to the end or the next pause, even if the browser leaves."""
        session, response = self.session(request), Response(status_code=204)

        async def work(state: AgentState) -> None:
            nonlocal response
            middleware = ToolcribMiddleware(self.box, caller_of(state))
            agent = Agent(NAME, PROMPT, self.model, state=state, middlewares=[middleware])
            try:
                for given in await inputs(state):
                    async for event in agent.reply_stream(given):
                        if isinstance(event, ModelCallStartEvent):
                            await session.show(self.view(state))
            except HTTPException as error:
                response = Response(error.detail, error.status_code, media_type="text/plain")
            except Exception:  # What has run so far must still be saved.
                logging.exception("the turn failed")
                response = Response("The turn failed. The server's log says why.", 502, media_type="text/plain")

        if not await session.turn(work, self.view):
            raise HTTPException(409, "This conversation is in the middle of a turn. Try again in a moment.")
        return response


async def serve(port: int, namespace: str | None) -> None:
    model, url = models.configured(), os.environ.get("TOOLCRIB_REDIS_URL")
    if not url:
        raise SystemExit("Set TOOLCRIB_REDIS_URL: the conversations are kept in Redis.")
    # Each open page holds a connection.
    async with Toolbox.connect(namespace, "chat") as box, Redis.from_url(url, max_connections=1000) as redis:
        box.register(order_status)
        box.register(refund_order)
        chat = Chat(box, redis, model, replica=str(port))
        routes = [
            Route("/sessions/{session:uuid}/events", chat.events),
            Route("/sessions/{session:uuid}/messages", chat.message, methods=["POST"]),
            Route("/sessions/{session:uuid}/answers", chat.answer, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
        ]
        app = Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, ["127.0.0.1", "localhost"])])
        options = {"headers": [("Content-Security-Policy", POLICY)], "timeout_graceful_shutdown": 3}
        await uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, access_log=False, **options)).serve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("-n", "--namespace")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(**vars(parser.parse_args())))
    except ToolcribError as error:
        raise SystemExit(str(error)) from None
