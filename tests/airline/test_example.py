import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, run, samples
from toolcrib import Caller, Toolbox

EXAMPLE = ROOT / "examples/airline"
Airline = runpy.run_path(str(EXAMPLE / "airline.py"))["Airline"]
PERSON = {"first_name": "Ann", "last_name": "Example", "dob": "1990-01-01"}


def flights(*legs):
    return [{"flight_number": number, "date": f"2025-03-{day}"} for number, day in map(str.split, legs)]


def paying(*methods):
    return [{"payment_id": each, "amount": 10} for each in methods]


def book(**changes):
    trip = {"user_id": "ann", "origin": "BOS", "destination": "DEN", "flight_type": "one_way", "cabin": "basic_economy"}
    trip |= {"flights": flights("TC10 12"), "passengers": [PERSON], "payment_methods": paying("credit_card_1")}
    return "book_reservation", trip | {"total_baggages": 3, "nonfree_baggages": 1, "insurance": "no"} | changes


def change(trip, *legs, cabin="economy", payment="gift_card_1"):
    arguments = {"reservation_id": trip, "cabin": cabin, "flights": flights(*legs), "payment_id": payment}
    return "update_reservation_flights", arguments


def bags(total, charged, payment="gift_card_1"):
    arguments = {"total_baggages": total, "nonfree_baggages": charged, "payment_id": payment}
    return "update_reservation_baggages", {"reservation_id": "LATE01"} | arguments


def passengers(count):
    return "update_reservation_passengers", {"reservation_id": "LATE01", "passengers": [PERSON] * count}


def cancel(trip):
    return "cancel_reservation", {"reservation_id": trip}


def certificate(user, amount):
    return "send_certificate", {"user_id": user, "amount": amount}


STORIES = {
    "booking": [
        (book(passengers=[PERSON] * 6, nonfree_baggages=0), "2.1"),
        (book(payment_methods=paying("credit_card_2")), "2.2"),
        (book(payment_methods=paying("certificate_1", "certificate_2")), "2.3"),
        (book(nonfree_baggages=0), "2.4"),
        (book(nonfree_baggages=2), "2.4"),
        (book(flights=flights("TC10 10")), "2.5"),
        (book(payment_methods=paying("certificate_1", "gift_card_1", "credit_card_1")), "confirmed"),
        (cancel("NEW004"), "confirmed"),
    ],
    "flights": [
        (change("BASIC1", "TC10 13"), "3.1"),
        (change("BASIC1", "TC10 12"), "confirmed"),
        (change("BASIC1", "TC20 12"), "3.2"),
        (change("BASIC1", "TC10 12", "TC11 16"), "3.2"),
        (change("BASIC1"), "3.2"),
        (change("FLOWN1", "TC10 12"), "3.2"),
        (change("BASIC1", "TC10 13", payment="certificate_1"), "3.3"),
        (change("BASIC1", "TC10 11"), "2.5"),
        (change("BASIC1", "TC10 13"), "confirmed"),
    ],
    "bags and passengers": [
        (bags(0, 0), "3.4"),
        (bags(7, 0), "2.4"),
        (bags(6, 1), "2.4"),
        (bags(7, 1, "credit_card_2"), "2.2"),
        (bags(7, 1), "confirmed"),
        (passengers(1), "3.5"),
        (passengers(2), "confirmed"),
    ],
    "cancelling": [(cancel("FLOWN1"), "4.1"), (cancel("BASIC1"), "4.2"), (cancel("AXED01"), "confirmed")],
    "a delay": [
        (certificate("ann", 100), "5.2"),
        (change("LATE01", "TC10 12"), "confirmed"),
        (certificate("ann", 200), "5.2"),
        (certificate("ann", 100.0), "ok"),
    ],
    "a cancelled flight": [
        (certificate("bob", 100), "5.1"),
        (change("AXED01", "TC10 11", cabin="business", payment="credit_card_2"), "confirmed"),
        (certificate("bob", 50), "5.2"),
        (certificate("bob", 100), "ok"),
    ],
}


@pytest.mark.parametrize("story", STORIES)
async def test_each_clause_stops_what_it_forbids_and_lets_the_rest_through(story):
    airline, caller = Airline(json.loads((EXAMPLE / "database.json").read_text())), Caller(session="s1")
    async with Toolbox.from_files(EXAMPLE / "resources") as box:
        for name in (name for name in dir(Airline) if not name.startswith("_")):
            box.register(getattr(airline, name))
        assert "get_flight" not in {each["name"] for each in box.tools(caller, "anthropic")}
        for call, expected in STORIES[story]:
            result = await box.call(*call, caller)
            if expected == "confirmed":
                assert result.reason == "confirmation", (call, result.text)
                result = await box.confirm(result.approval, caller, approve=True)
            if expected in ("ok", "confirmed"):
                assert result.status == "ok", (call, result.text)
            else:
                assert result.reason == "policy" and f"Clause {expected}:" in result.text, (call, result.text)


async def test_the_readmes_commands_print_what_it_shows(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    text = "".join(samples("examples/airline/README.md", "console")).replace("\\\n", "")
    steps = [step.split("\n", 1) for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    assert len(steps) == 3
    for command, shown in steps:
        output = (await run("sh", "-c", command, cwd=ROOT)).stdout
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), output, re.DOTALL), output
