{{- /* Takes the root, and the values that hold more labels. */}}
{{- define "toolcrib.monitoringMetadata" -}}
{{ include "toolcrib.metadata" (list "toolcrib-monitoring" (first .).Release.Namespace "monitoring") }}
{{- with (last .).labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "toolcrib.monitoringMetadata" (list . .Values.serviceMonitor) }}
spec:
  namespaceSelector:
    matchNames: {{ prepend .Values.namespaces .Release.Namespace | uniq | toJson }}
  selector:
    matchLabels: {app.kubernetes.io/name: toolcrib}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "toolcrib.monitoringMetadata" (list . .Values.alerts) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "toolcrib.monitoringMetadata" (list . .Values.dashboard) }}
data:
  toolcrib.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
