apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: get-user-details}
spec:
  description: Get a customer's membership, payment methods and reservation ids.
  readOnly: true
  builtin: {}
  parameters:
    type: object
    properties:
      user_id: {type: string}
    required: [user_id]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: get-reservation-details}
spec:
  description: Get a reservation.
  readOnly: true
  builtin: {}
  parameters:
    type: object
    properties:
      reservation_id: {type: string}
    required: [reservation_id]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: get-flight}
spec:
  description: Get a flight's route, and its status on one date.
  readOnly: true
  builtin: {}
  parameters:
    type: object
    properties:
      flight_number: {type: string}
      date: {type: string}
    required: [flight_number, date]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: search-direct-flight}
spec:
  description: List the flights that can be booked between two airports on one date.
  readOnly: true
  builtin: {}
  parameters:
    type: object
    properties:
      origin: {type: string}
      destination: {type: string}
      date: {type: string}
    required: [origin, destination, date]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: book-reservation}
spec:
  description: Book a trip.
  requiredPolicies: [confirmation, booking]
  builtin: {}
  parameters:
    type: object
    properties:
      user_id: {type: string}
      origin: {type: string}
      destination: {type: string}
      flight_type: {enum: [one_way, round_trip]}
      cabin: {enum: [basic_economy, economy, business]}
      flights:
        type: array
        items:
          type: object
          properties: {flight_number: {type: string}, date: {type: string}}
          required: [flight_number, date]
      passengers:
        type: array
        items:
          type: object
          properties: {first_name: {type: string}, last_name: {type: string}, dob: {type: string}}
          required: [first_name, last_name, dob]
      payment_methods:
        type: array
        items:
          type: object
          properties: {payment_id: {type: string}, amount: {type: number, minimum: 0}}
          required: [payment_id, amount]
      total_baggages: {type: integer, minimum: 0}
      nonfree_baggages: {type: integer, minimum: 0}
      insurance: {enum: ["yes", "no"]}
    required: [user_id, origin, destination, flight_type, cabin, flights, passengers,
      payment_methods, total_baggages, nonfree_baggages, insurance]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: update-reservation-flights}
spec:
  description: Change a trip's flights or cabin. List all its flights in order, those that stay too.
  requiredPolicies: [confirmation, flight-changes]
  builtin: {}
  parameters:
    type: object
    properties:
      reservation_id: {type: string}
      cabin: {enum: [basic_economy, economy, business]}
      flights:
        type: array
        items:
          type: object
          properties: {flight_number: {type: string}, date: {type: string}}
          required: [flight_number, date]
      payment_id: {type: string}
    required: [reservation_id, cabin, flights, payment_id]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: update-reservation-baggages}
spec:
  description: Set how many bags a trip has, and how many of them are charged for.
  requiredPolicies: [confirmation, bag-changes]
  builtin: {}
  parameters:
    type: object
    properties:
      reservation_id: {type: string}
      total_baggages: {type: integer, minimum: 0}
      nonfree_baggages: {type: integer, minimum: 0}
      payment_id: {type: string}
    required: [reservation_id, total_baggages, nonfree_baggages, payment_id]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: update-reservation-passengers}
spec:
  description: Replace a trip's list of passengers.
  requiredPolicies: [confirmation, passenger-changes]
  builtin: {}
  parameters:
    type: object
    properties:
      reservation_id: {type: string}
      passengers:
        type: array
        items:
          type: object
          properties: {first_name: {type: string}, last_name: {type: string}, dob: {type: string}}
          required: [first_name, last_name, dob]
    required: [reservation_id, passengers]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: cancel-reservation}
spec:
  description: Cancel a whole trip.
  requiredPolicies: [confirmation, cancellations]
  builtin: {}
  parameters:
    type: object
    properties:
      reservation_id: {type: string}
    required: [reservation_id]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: send-certificate}
spec:
  description: Compensate a customer with a travel certificate.
  requiredPolicies: [compensation]
  builtin: {}
  parameters:
    type: object
    properties:
      user_id: {type: string}
      amount: {type: number}
    required: [user_id, amount]
    additionalProperties: false
