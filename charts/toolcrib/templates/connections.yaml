{{- /* Users' connections, for tools with auth.user. Only gateways and the console are given the key. */}}
{{- if .Values.console.enabled }}
{{- $release := .Release.Namespace }}
{{- range $namespace := .Values.namespaces }}
{{- if (include "toolcrib.gateway" (list $ $namespace) | fromJson).enabled }}
---
{{ include "toolcrib.binding" (list "toolcrib-connections" $namespace "ClusterRole" "toolcrib-connections" $namespace "toolcrib-gateway") }}
---
{{ include "toolcrib.binding" (list "toolcrib-connector" $namespace "ClusterRole" "toolcrib-connector" $release "toolcrib-console") }}
{{- end }}
{{- end }}
{{- if .Values.clusterWide }}
---
# A console that shows every namespace follows connections with one watch.
{{ include "toolcrib.binding" (list "toolcrib-console-connections" "" "ClusterRole" "toolcrib-connection-admin" $release "toolcrib-console") }}
{{- end }}
{{- end }}
