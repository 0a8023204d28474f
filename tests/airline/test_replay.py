"""Replays τ-bench's recorded airline calls through the example's policies. docs/airline.md gives the method."""

import json
import re
import runpy
from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

import yaml
from msgspec.structs import replace

from tests.airline.reading import Reading
from tests.harness import CORPUS, ROOT, needs_corpus, tool
from toolcrib import Caller

pytestmark = needs_corpus
EXAMPLE, RECORDED = ROOT / "examples/airline", CORPUS / "tau-airline"
Airline = runpy.run_path(str(EXAMPLE / "airline.py"))["Airline"]
LOOKED_UP = ("get_user_details", "get_reservation_details", "get_flight")
NOW = datetime(2024, 5, 15, 20, tzinfo=UTC)


class Replayed(NamedTuple):
    """One recorded call, and what became of it."""

    task: int
    name: str
    write: bool
    went_through: bool
    in_key: bool
    broken: set[str]
    """By the plain reading."""
    stopped_by: str | None
    """The clause that the model is told."""


def resources():
    """The benchmark's own 14 tools, with the example's `get_flight` and its policies."""
    for each in json.loads((RECORDED / "tools.json").read_text()):
        name, looked_up = each["name"], each["name"] in LOOKED_UP
        if flights := each["parameters"]["properties"].get("flights"):
            # Toolcrib would refuse a flight with undeclared fields before any rule saw it. The benchmark takes one.
            flights["items"]["additionalProperties"] = True
        runs = {} if looked_up else {"function": "echo"}
        yield tool(name.replace("_", "-"), builtin=runs, parameters=each["parameters"], readOnly=looked_up)
    own = yaml.safe_load_all((EXAMPLE / "resources/tools.yaml").read_text())
    yield next(each for each in own if each["metadata"]["name"] == "get-flight")
    yield from yaml.safe_load_all((EXAMPLE / "resources/policies.yaml").read_text())


def follow(database, name, arguments, result):
    """Makes a recorded write, even one that was stopped, since the rest of its conversation builds on it."""
    if name == "send_certificate":
        database["users"][arguments["user_id"]]["payment_methods"][result.split()[1]] = {"source": "certificate"}
        return
    trip = json.loads(result)
    database["reservations"][trip["reservation_id"]] = trip
    if name == "book_reservation":
        user = database["users"][trip["user_id"]]
        user["reservations"].append(trip["reservation_id"])
        for payment in arguments["payment_methods"]:
            if payment["payment_id"].startswith("certificate"):
                del user["payment_methods"][payment["payment_id"]]


async def replay(box, airline, database, conversation):
    task, reading = conversation["task"], Reading(database)
    caller = Caller(user=conversation["user"], session=f"{task}-{conversation['trial']}")
    for call in conversation["calls"]:
        name, arguments = call["name"], json.loads(call["arguments"])
        write, went_through = hasattr(Reading, name), not call["result"].startswith("Error")
        result = await box.call(name, call["arguments"], caller)
        if result.reason == "confirmation":  # The customer's words were not kept, so take it that they said yes.
            result = await box.confirm(result.approval, caller, approve=True)
        assert result.reason in ("ok", "policy"), result.text  # No stop is a rule that merely failed closed.
        if name == "get_reservation_details":  # The rules see the database that the model saw.
            assert result.value == json.loads(call["result"])
        clause = None if result.status == "ok" else re.search(r"Clause ([\d.]+):", result.text)[1]
        in_key = {"name": name, "kwargs": arguments} in conversation["key"]
        broken = reading.broken(name, arguments) if write else set()
        yield Replayed(task, name, write, went_through, in_key, broken, clause)
        if write and went_through:
            reading.note(name, arguments)
            follow(database, name, arguments, call["result"])


async def test_the_policies_stop_exactly_the_recorded_calls_that_break_the_written_policy(offline):
    box, text, calls = await offline(*resources()), (RECORDED / "database.json").read_text(), []
    box._path.sources = box._path.sources._replace(known=replace(box._path.sources.known, now=NOW))
    for line in (RECORDED / "conversations.jsonl").read_text().splitlines():
        airline = Airline(database := json.loads(text))
        for name in LOOKED_UP:
            box.register(getattr(airline, name))
        calls += [each async for each in replay(box, airline, database, json.loads(line))]

    assert [each for each in calls if each.stopped_by not in (each.broken or {None})] == []
    assert len(calls) == 1164

    def count(these):
        """How many calls there are, and how many of them are stopped."""
        stops = [bool(each.stopped_by) for each in these]
        return len(stops), sum(stops)

    writes = [each for each in calls if each.write and each.went_through]
    assert count(writes) == (177, 64)
    assert count(each for each in writes if each.name == "cancel_reservation") == (69, 33)
    assert count(each for each in calls if not each.went_through) == (73, 31)
    assert count(each for each in calls if not each.write) == (914, 0)

    stopped = [each for each in writes if each.stopped_by]
    assert Counter(each.stopped_by for each in stopped) == {
        clause: int(stops) for clause, stops in rows(r"\| (\d\.\d) \| [^|]+ \| (\d+) \|$")
    }
    assert Counter((each.task, each.stopped_by) for each in stopped if each.in_key) == {
        (int(task), clause): int(stops) for task, stops, clause in rows(r"\| (\d+) \| (\d+) \| (\d\.\d) \|")
    }


def rows(pattern):
    """The rows of a table in the manual."""
    return re.findall(f"^{pattern}", (ROOT / "docs/airline.md").read_text(), re.MULTILINE)
