apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: refund-rules}
spec:
  tools: {names: [refund]}
  rules:
    - {action: RequireApproval, when: args.amount > 100}
    - {action: RateLimit, rateLimit: {calls: 10, per: 1m, by: user}}
