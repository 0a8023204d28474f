"""The airline's own system. It does whatever it is asked, and leaves out prices: the rules are all in the policies."""

from datetime import datetime, timedelta, timezone

EST = timezone(timedelta(hours=-5))


class Airline:
    """Each public method is the function of the Tool of that name."""

    def __init__(self, database: dict) -> None:
        self.users, self.reservations, self.flights = database["users"], database["reservations"], database["flights"]

    def get_user_details(self, user_id: str) -> dict:
        return self.users[user_id]

    def get_reservation_details(self, reservation_id: str) -> dict:
        return self.reservations[reservation_id]

    def get_flight(self, flight_number: str, date: str) -> dict:
        flight = self.flights[flight_number]
        status = flight["dates"].get(date, "not scheduled")
        return {"origin": flight["origin"], "destination": flight["destination"], "status": status}

    def search_direct_flight(self, origin: str, destination: str, date: str) -> list[str]:
        wanted = {"origin": origin, "destination": destination, "status": "available"}
        return [number for number in self.flights if self.get_flight(number, date) == wanted]

    def book_reservation(self, **trip) -> dict:
        reservation_id = f"NEW{len(self.reservations):03}"
        now = f"{datetime.now(EST):%Y-%m-%dT%H:%M:%S}"
        self.reservations[reservation_id] = trip | {"reservation_id": reservation_id, "created_at": now}
        self.users[trip["user_id"]]["reservations"].append(reservation_id)
        return self.reservations[reservation_id]

    def update_reservation_flights(self, reservation_id: str, cabin: str, flights: list, payment_id: str) -> dict:
        return self._update(reservation_id, cabin=cabin, flights=flights)

    def update_reservation_baggages(
        self, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
    ) -> dict:
        return self._update(reservation_id, total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)

    def update_reservation_passengers(self, reservation_id: str, passengers: list) -> dict:
        return self._update(reservation_id, passengers=passengers)

    def cancel_reservation(self, reservation_id: str) -> dict:
        return self._update(reservation_id, status="cancelled")

    def send_certificate(self, user_id: str, amount: float) -> dict:
        methods = self.users[user_id]["payment_methods"]
        payment_id = f"certificate_{len(methods) + 1}"
        methods[payment_id] = {"source": "certificate", "amount": amount}
        return {"payment_id": payment_id}

    def _update(self, reservation_id: str, **changes) -> dict:
        self.reservations[reservation_id] |= changes
        return self.reservations[reservation_id]
