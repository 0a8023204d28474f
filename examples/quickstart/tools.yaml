apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata:
  name: order-status
spec:
  description: Look up the status of an order.
  group: orders
  parameters:
    type: object
    properties:
      order: {type: string}
    required: [order]
  builtin: {}
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata:
  name: refund
spec:
  description: Refund an order.
  group: orders
  parameters:
    type: object
    properties:
      order: {type: string}
      amount: {type: number}
    required: [order, amount]
  approval: {by: Approver}
  builtin: {}
