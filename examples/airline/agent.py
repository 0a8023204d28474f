"""Makes the calls that a model might, says yes for the customer, and prints how each call ends."""

import asyncio
import json
from pathlib import Path

from airline import Airline

from toolcrib import Caller, Toolbox

HERE = Path(__file__).parent
LATER = {"flights": [{"flight_number": "TC10", "date": "2025-03-13"}], "payment_id": "credit_card_1"}
CALLS = [
    ("cancel_reservation", {"reservation_id": "FLOWN1"}),
    ("cancel_reservation", {"reservation_id": "BASIC1"}),
    ("update_reservation_flights", {"reservation_id": "BASIC1", "cabin": "basic_economy", **LATER}),
    ("send_certificate", {"user_id": "ann", "amount": 100}),
    ("update_reservation_flights", {"reservation_id": "LATE01", "cabin": "economy", **LATER}),
    ("send_certificate", {"user_id": "ann", "amount": 100}),
]


async def main() -> None:
    airline = Airline(json.loads((HERE / "database.json").read_text()))
    caller = Caller(user="ann", session="chat-1")
    async with Toolbox.from_files(HERE / "resources", agent="airline") as box:
        for name in dir(Airline):
            if not name.startswith("_"):
                box.register(getattr(airline, name))
        for name, arguments in CALLS:
            result = await box.call(name, arguments, caller)
            if result.reason == "confirmation":
                result = await box.confirm(result.approval, caller, approve=True)  # Ask the customer here.
            print(name, *list(arguments.values())[:2], "->", result.status)
            if result.status != "ok":
                print(" ", result.text)


if __name__ == "__main__":
    asyncio.run(main())
