apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata:
  name: refund
spec:
  description: Refund an order.
  parameters:
    type: object
    properties:
      order: {type: string}
      amount: {type: number}
    required: [order, amount]
  approval: {by: Caller}
  builtin: {}
