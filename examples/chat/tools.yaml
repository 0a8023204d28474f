apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: order-status}
spec:
  description: Say where an order is.
  parameters:
    type: object
    properties: {order: {type: integer}}
    required: [order]
    additionalProperties: false
  builtin: {}
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: refund-order}
spec:
  description: Refund an amount, in dollars, on one order.
  parameters:
    type: object
    properties: {order: {type: integer}, amount: {type: number, exclusiveMinimum: 0}}
    required: [order, amount]
    additionalProperties: false
  requiredPolicies: [chat-refunds]
  builtin: {}
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: chat-refunds}
spec:
  tools: {names: [refund_order]}
  rules:
  - {action: RequireApproval, approval: {by: Caller}, message: A refund cannot be undone.}
  - {action: RequireApproval, when: args.amount > 100, approval: {by: Approver}, message: It is over $100.}
