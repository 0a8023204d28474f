{{- /* Takes a namespace, a component, and the peers of each port. */}}
{{- define "toolcrib.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "toolcrib.metadata" (list (print "toolcrib-" (index . 1)) (first .) (index . 1)) }}
spec:
  podSelector:
    matchLabels: {{- include "toolcrib.selector" (index . 1) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := index . 2 }}
    {{- /* A rule with no peers would let everyone in. */}}
    {{- with $peers }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{ include "toolcrib.networkPolicy" (list .Release.Namespace "operator" (dict "metrics" $policy.metricsFrom)) }}
{{- $clients := list (dict "podSelector" (dict "matchLabels" (include "toolcrib.selector" "operator" | fromYaml))) }}
{{- if .Values.audit.enabled }}
{{- $clients = append $clients (dict "podSelector" (dict "matchLabels" (include "toolcrib.selector" "archiver" | fromYaml))) }}
---
{{ include "toolcrib.networkPolicy" (list .Release.Namespace "archiver" (dict "metrics" $policy.metricsFrom)) }}
{{- end }}
{{- if .Values.console.enabled }}
{{- if and .Values.console.ingress.enabled (not $policy.consoleFrom) }}
{{- fail "nothing could reach the console: name the pods of your ingress controller in networkPolicy.consoleFrom" }}
{{- end }}
{{- $clients = append $clients (dict "podSelector" (dict "matchLabels" (include "toolcrib.selector" "console" | fromYaml))) }}
---
{{ include "toolcrib.networkPolicy" (list .Release.Namespace "console" (dict "http" $policy.consoleFrom)) }}
{{- end }}
{{- range .Values.namespaces }}
{{- $clients = append $clients (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .))) }}
{{- if (include "toolcrib.gateway" (list $ .) | fromJson).enabled }}
{{- $callers := prepend $policy.gatewayFrom (dict "podSelector" dict) }}
---
{{ include "toolcrib.networkPolicy" (list . "gateway" (dict "api" $callers "metrics" $policy.metricsFrom)) }}
{{- end }}
{{- end }}
{{- if .Values.redis.enabled }}
---
{{ include "toolcrib.networkPolicy" (list .Release.Namespace "redis" (dict "redis" $clients)) }}
{{- end }}
{{- end }}
