apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: refund}
spec:
  description: Refund an order.
  requiredPolicies: [refund-rules]
  parameters:
    type: object
    properties:
      order: {type: string}
      amount: {type: number, exclusiveMinimum: 0}
    required: [order, amount]
  builtin: {}
