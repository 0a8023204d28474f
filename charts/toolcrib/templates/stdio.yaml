{{- range $namespace, $settings := .Values.perNamespace }}
{{- if $settings.stdioServers }}
---
{{ include "toolcrib.binding" (list "toolcrib-stdio" $namespace "ClusterRole" "toolcrib-stdio" $.Release.Namespace "toolcrib-operator") }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "toolcrib.metadata" (list "toolcrib-stdio" $namespace "stdio") }}
spec:
  podSelector:
    matchExpressions: [{key: toolcrib.dev/stdio-server, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "toolcrib.selector" "operator" | nindent 14 }}
{{- end }}
{{- end }}
{{- end }}
