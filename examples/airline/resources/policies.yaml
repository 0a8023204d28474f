# Each message begins with the number of its clause in README.md.
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: confirmation}
spec:
  tools: {names: [book_reservation, "update_reservation_*", cancel_reservation]}
  rules:
    - action: RequireApproval
      approval: {by: Caller}
      message: "Clause 1: The customer confirms each booking, change and cancellation."
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: booking}
spec:
  tools: {names: [book_reservation]}
  variables:
    - {name: customer, expression: "lookup('get_user_details', {'user_id': args.user_id})"}
    - {name: methods, expression: "args.payment_methods.map(each, each.payment_id)"}
    - name: sources
      expression: >-
        variables.methods.filter(id, id in variables.customer.payment_methods)
        .map(id, variables.customer.payment_methods[id].source)
    - name: free_bags
      expression: >-
        size(args.passengers) * {
          'regular': {'basic_economy': 0, 'economy': 1, 'business': 2},
          'silver': {'basic_economy': 1, 'economy': 2, 'business': 3},
          'gold': {'basic_economy': 2, 'economy': 3, 'business': 3}
        }[variables.customer.membership][args.cabin]
    - name: extra_bags
      expression: "args.total_baggages > variables.free_bags ? args.total_baggages - variables.free_bags : 0"
  rules:
    - action: Deny
      when: size(args.passengers) > 5
      message: "Clause 2.1: A reservation holds up to five passengers."
    - action: Deny
      when: variables.methods.exists(id, !(id in variables.customer.payment_methods))
      message: "Clause 2.2: Pay only with methods that are in the customer's profile."
    - action: Deny
      when: >-
        size(variables.sources.filter(each, each == 'certificate')) > 1 ||
        size(variables.sources.filter(each, each == 'credit_card')) > 1 ||
        size(variables.sources.filter(each, each == 'gift_card')) > 3
      message: "Clause 2.3: A booking takes up to one certificate, one credit card and three gift cards."
    - action: Deny
      when: args.nonfree_baggages != variables.extra_bags
      message: "Clause 2.4: Charge for exactly the bags that exceed the free allowance."
    - action: Deny
      when: >-
        args.flights.exists(each,
          lookup('get_flight', {'flight_number': each.flight_number, 'date': each.date}).status != 'available')
      message: "Clause 2.5: Only available flights can be booked."
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: flight-changes}
spec:
  tools: {names: [update_reservation_flights]}
  variables:
    - name: reservation
      expression: "lookup('get_reservation_details', {'reservation_id': args.reservation_id})"
      show: true
    - {name: methods, expression: "lookup('get_user_details', {'user_id': variables.reservation.user_id}).payment_methods"}
    - {name: before, expression: "variables.reservation.flights.map(f, {'flight_number': f.flight_number, 'date': f.date})"}
    - {name: after, expression: "args.flights.map(f, {'flight_number': f.flight_number, 'date': f.date})"}
    - {name: added, expression: "variables.after.filter(f, !(f in variables.before))"}
    - {name: changed, expression: "size(variables.added) > 0 || variables.before.exists(f, !(f in variables.after))"}
    - {name: legs, expression: "variables.after.map(f, lookup('get_flight', f))"}
    - name: same_route
      expression: >-
        cel.bind(trip, variables.reservation,
          size(variables.legs) > 0 &&
          variables.legs[0].origin == trip.origin &&
          variables.legs.exists(leg, leg.destination == trip.destination) &&
          variables.legs[size(variables.legs) - 1].destination ==
            (trip.flight_type == 'round_trip' ? trip.origin : trip.destination))
  rules:
    - action: Deny
      when: variables.changed && variables.reservation.cabin == 'basic_economy'
      message: "Clause 3.1: A basic economy reservation keeps its flights. Only its cabin can change."
    - action: Deny
      when: variables.changed && !variables.same_route
      message: "Clause 3.2: New flights must keep the trip's origin, destination and type."
    - action: Deny
      when: >-
        variables.changed && !(args.payment_id in variables.methods &&
          variables.methods[args.payment_id].source in ['credit_card', 'gift_card'])
      message: "Clause 3.3: A change of flights is settled with a credit card or gift card from the profile."
    - action: Deny
      when: variables.added.exists(f, lookup('get_flight', f).status != 'available')
      message: "Clause 2.5: Only available flights can be booked."
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: bag-changes}
spec:
  tools: {names: [update_reservation_baggages]}
  variables:
    - name: reservation
      expression: "lookup('get_reservation_details', {'reservation_id': args.reservation_id})"
      show: true
    - {name: customer, expression: "lookup('get_user_details', {'user_id': variables.reservation.user_id})"}
    - name: free_bags
      expression: >-
        size(variables.reservation.passengers) * {
          'regular': {'basic_economy': 0, 'economy': 1, 'business': 2},
          'silver': {'basic_economy': 1, 'economy': 2, 'business': 3},
          'gold': {'basic_economy': 2, 'economy': 3, 'business': 3}
        }[variables.customer.membership][variables.reservation.cabin]
    - name: extra_bags
      expression: "args.total_baggages > variables.free_bags ? args.total_baggages - variables.free_bags : 0"
  rules:
    - action: Deny
      when: args.total_baggages < variables.reservation.total_baggages
      message: "Clause 3.4: Bags can be added, but not taken off."
    - action: Deny
      # Bags that were paid for before an upgrade may stay paid for.
      when: >-
        args.nonfree_baggages < variables.extra_bags ||
        args.nonfree_baggages > variables.extra_bags && args.nonfree_baggages > variables.reservation.nonfree_baggages
      message: "Clause 2.4: Charge for exactly the bags that exceed the free allowance."
    - action: Deny
      when: "!(args.payment_id in variables.customer.payment_methods)"
      message: "Clause 2.2: Pay only with methods that are in the customer's profile."
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: passenger-changes}
spec:
  tools: {names: [update_reservation_passengers]}
  rules:
    - action: Deny
      when: >-
        size(args.passengers) !=
        size(lookup('get_reservation_details', {'reservation_id': args.reservation_id}).passengers)
      message: "Clause 3.5: The number of passengers never changes."
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: cancellations}
spec:
  tools: {names: [cancel_reservation]}
  variables:
    - name: reservation
      expression: "lookup('get_reservation_details', {'reservation_id': args.reservation_id})"
      show: true
    - name: statuses
      expression: >-
        variables.reservation.flights.map(f,
          lookup('get_flight', {'flight_number': f.flight_number, 'date': f.date}).status)
    # The database keeps times in Eastern Standard Time, and does not write the offset.
    - {name: age, expression: "now - timestamp(variables.reservation.created_at + '-05:00')"}
  rules:
    - action: Deny
      when: variables.statuses.exists(status, status in ['flying', 'landed'])
      message: "Clause 4.1: Part of this trip has been flown. Hand the customer over to a person."
    - action: Deny
      when: >-
        !(variables.age <= duration('24h') || variables.reservation.cabin == 'business' ||
          variables.reservation.insurance == 'yes' || 'cancelled' in variables.statuses)
      message: >-
        Clause 4.2: After its first 24 hours, a trip can be cancelled only if it is in business, is insured, or has a
        flight that the airline cancelled.
---
# A change replaces the delayed flight, so the delay has to be noted as the change is made.
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: delays}
spec:
  tools: {names: [update_reservation_flights, cancel_reservation]}
  rules:
    - action: Remember
      when: >-
        lookup('get_reservation_details', {'reservation_id': args.reservation_id}).flights.exists(f,
          lookup('get_flight', {'flight_number': f.flight_number, 'date': f.date}).status == 'delayed')
      remember: {name: changed_after_delay, value: args.reservation_id}
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: compensation}
spec:
  tools: {names: [send_certificate]}
  variables:
    - {name: customer, expression: "lookup('get_user_details', {'user_id': args.user_id})"}
    - name: eligible
      expression: >-
        variables.customer.reservations.map(id, lookup('get_reservation_details', {'reservation_id': id}))
        .filter(trip,
          variables.customer.membership in ['silver', 'gold'] || trip.insurance == 'yes' || trip.cabin == 'business')
    - name: for_delay
      expression: >-
        variables.eligible.exists(trip,
          args.amount == 50 * size(trip.passengers) && trip.reservation_id in memory.changed_after_delay)
    - name: for_cancelled_flight
      expression: >-
        variables.eligible.exists(trip,
          args.amount == 100 * size(trip.passengers) && trip.flights.exists(f,
            lookup('get_flight', {'flight_number': f.flight_number, 'date': f.date}).status == 'cancelled'))
  rules:
    - action: Deny
      when: size(variables.eligible) == 0
      message: "Clause 5.1: Only silver and gold members, insured trips and business trips are compensated."
    - action: Deny
      when: "!(variables.for_delay || variables.for_cancelled_flight)"
      message: >-
        Clause 5.2: A certificate is 100 a passenger for a cancelled flight. For a delayed flight it is 50 a passenger,
        once the trip has been changed or cancelled.
---
# This hides the tool from the model. Rules can still look it up.
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: only-for-rules}
spec:
  tools: {names: [get_flight]}
  rules:
    - {action: Deny}
