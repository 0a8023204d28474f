"""The airline's written policy, read in plain Python. It shares no code with the example, and is model-labelled."""

from collections import Counter
from datetime import datetime, timedelta

NOW = datetime.fromisoformat("2024-05-15T15:00:00")
CABINS, TIERS = ["basic_economy", "economy", "business"], ["regular", "silver", "gold"]


def legs(trip):
    return [(each["flight_number"], each["date"]) for each in trip["flights"]]


class Reading:
    """Follows one conversation, and says which clauses of examples/airline/README.md a write breaks."""

    def __init__(self, database):
        self.users, self.trips, self.flights = database["users"], database["reservations"], database["flights"]
        self.changed_after_delay = set()

    def broken(self, name, call):
        trip = self.trips.get(call.get("reservation_id"))
        user = self.users[(trip or call)["user_id"]]
        return {clause for clause, breaks in getattr(self, name)(call, trip, user).items() if breaks}

    def note(self, name, call):
        """Takes in a write that is about to go through."""
        changes = name in ("cancel_reservation", "update_reservation_flights")
        if changes and "delayed" in self.statuses(legs(self.trips[call["reservation_id"]])):
            self.changed_after_delay.add(call["reservation_id"])

    def statuses(self, its_legs):
        return {self.flights[number]["dates"].get(date) for number, date in its_legs}

    def bags_to_charge(self, total, trip, user):
        each = min(3, CABINS.index(trip["cabin"]) + TIERS.index(user["membership"]))
        return max(0, total - each * len(trip["passengers"]))

    def book_reservation(self, call, _, user):
        methods = [each["payment_id"] for each in call["payment_methods"]]
        kinds = Counter(method.rpartition("_")[0] for method in methods)
        return {
            "2.1": len(call["passengers"]) > 5,
            "2.2": set(methods) - set(user["payment_methods"]),
            "2.3": kinds - Counter(certificate=1, credit_card=1, gift_card=3),
            "2.4": call["nonfree_baggages"] != self.bags_to_charge(call["total_baggages"], call, user),
            "2.5": self.statuses(legs(call)) - {"available"},
        }

    def update_reservation_flights(self, call, trip, user):
        if set(legs(call)) == set(legs(trip)):
            return {}
        flights = [self.flights[number] for number, _ in legs(call)]
        stops = [flights[0]["origin"], *(each["destination"] for each in flights)]
        end = trip["origin"] if trip["flight_type"] == "round_trip" else trip["destination"]
        return {
            "2.5": self.statuses(set(legs(call)) - set(legs(trip))) - {"available"},
            "3.1": trip["cabin"] == "basic_economy",
            "3.2": (stops[0], stops[-1]) != (trip["origin"], end) or trip["destination"] not in stops,
            "3.3": call["payment_id"] not in user["payment_methods"] or call["payment_id"].startswith("certificate"),
        }

    def update_reservation_baggages(self, call, trip, user):
        due = self.bags_to_charge(call["total_baggages"], trip, user)
        return {
            "2.2": call["payment_id"] not in user["payment_methods"],
            "2.4": not due <= call["nonfree_baggages"] <= max(due, trip["nonfree_baggages"]),
            "3.4": call["total_baggages"] < trip["total_baggages"],
        }

    def update_reservation_passengers(self, call, trip, _):
        return {"3.5": len(call["passengers"]) != len(trip["passengers"])}

    def cancel_reservation(self, _, trip, __):
        statuses = self.statuses(legs(trip))
        late = NOW - datetime.fromisoformat(trip["created_at"]) > timedelta(hours=24)
        return {
            "4.1": statuses & {"landed", "flying"},
            "4.2": late and "cancelled" not in statuses and trip["cabin"] != "business" and trip["insurance"] == "no",
        }

    def send_certificate(self, call, _, user):
        trips = [self.trips[each] for each in user["reservations"]]
        if user["membership"] == "regular":
            trips = [trip for trip in trips if trip["insurance"] == "yes" or trip["cabin"] == "business"]
        amounts = {100 * len(trip["passengers"]) for trip in trips if "cancelled" in self.statuses(legs(trip))}
        amounts |= {
            50 * len(trip["passengers"]) for trip in trips if trip["reservation_id"] in self.changed_after_delay
        }
        return {"5.1": not trips, "5.2": call["amount"] not in amounts}
