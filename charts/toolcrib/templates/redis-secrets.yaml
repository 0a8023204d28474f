{{- /* Kept on uninstall: running agents hold these passwords, and a new installation takes them up again. */}}
{{- define "toolcrib.keptSecret" -}}
apiVersion: v1
kind: Secret
{{ include "toolcrib.metadata" (list (index . 0) (index . 1) "redis") }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range $key, $value := index . 2 }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}

{{- with include "toolcrib.passwords" . | fromJson }}
{{ include "toolcrib.keptSecret" (list "toolcrib-redis-users" $.Release.Namespace .) }}
---
{{ include "toolcrib.keptSecret" (list "toolcrib-operator-redis" $.Release.Namespace (dict "url" (include "toolcrib.redisUrl" (list $ "operator")))) }}
---
{{ include "toolcrib.keptSecret" (list "toolcrib-auditor-redis" $.Release.Namespace (dict "url" (include "toolcrib.redisUrl" (list $ "auditor")))) }}
{{- range $.Values.namespaces }}
---
{{ include "toolcrib.keptSecret" (list "toolcrib-audit-redis" . (dict "url" (include "toolcrib.redisUrl" (list $ (print "auditor-" .))))) }}
---
{{ include "toolcrib.keptSecret" (list "toolcrib-redis" . (dict "url" (include "toolcrib.redisUrl" (list $ (print "ns-" .))))) }}
{{- end }}
{{- end }}
