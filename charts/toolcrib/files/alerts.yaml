groups:
  - name: toolcrib
    rules:
      - alert: ToolcribNoLeader
        expr: absent(toolcrib_operator_leading == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No operator leads. Agents keep their last state, and only emergency stops reach them.
      - alert: ToolcribReconcileFailing
        expr: sum(rate(toolcrib_operator_reconcile_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator's jobs keep failing. The leader's log says why.
      - alert: ToolcribResourceNotReady
        expr: toolcrib_operator_resources{state=~"Held|InvalidDocument|InvalidSpec|NameConflict|PolicyMissing|Unreachable"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} in {{ $labels.served_namespace }} is {{ $labels.state }}. Its status says why."
      - alert: ToolcribOutcomeUnknown
        expr: toolcrib_operator_resources{kind="ToolCallApproval", state="Unknown"} > 0
        labels: {severity: warning}
        annotations:
          summary: An approved call in {{ $labels.served_namespace }} may or may not have run. Check its upstream.
      - alert: ToolcribStateStale
        expr: toolcrib_state_age_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} is cut off from the API server, and would miss a stop."
      - alert: ToolcribCallsFailing
        expr: >-
          sum by (namespace, tool) (rate(toolcrib_calls_total{status=~"error|timeout|unavailable"}[5m]))
          / sum by (namespace, tool) (rate(toolcrib_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the calls to {{ $labels.tool }} in {{ $labels.namespace }} fail.
      - alert: ToolcribToolUnhealthy
        expr: max by (namespace) (toolcrib_unhealthy_tools) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tool in {{ $labels.namespace }} is failing its health check.
      - alert: ToolcribAuditDropped
        # The second half catches the first drop, before which the series does not exist.
        expr: >-
          increase(toolcrib_audit_dropped_total[10m]) > 0
          or (toolcrib_audit_dropped_total > 0 unless toolcrib_audit_dropped_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} lost audit records meant for {{ $labels.sink }}."
      - alert: ToolcribAuditNotArchived
        expr: time() - toolcrib_archiver_success_timestamp_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Audit records wait in Redis, and are lost if it runs out of room. The archiver's log says why.
      - alert: ToolcribAuditLost
        expr: increase(toolcrib_archiver_losses_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Audit records left Redis before they were archived. `toolcrib audit -A --event loss` says which.
