- name: a small refund runs at once
  caller: {user: u-17}
  steps:
    - {call: refund, arguments: {order: A7, amount: 100}, expect: {status: ok}}

- name: a large refund waits for someone else
  caller: {user: u-17}
  steps:
    - {call: refund, arguments: {order: A7, amount: 101}, expect: {status: pending, rule: "refund-rules/rules[0]"}}
    - {approve: u-17, expect: {status: pending}}
    - {approve: alice, expect: {status: ok}}

- name: a user gets ten refunds a minute
  caller: {user: u-17}
  steps:
    - {call: refund, arguments: {order: A7, amount: 5}, times: 10, expect: {status: ok}}
    - {call: refund, arguments: {order: A7, amount: 5}, expect: {status: limited, rule: "refund-rules/rules[1]"}}
    - {call: refund, arguments: {order: A7, amount: 5}, after: 1m, expect: {status: ok}}
