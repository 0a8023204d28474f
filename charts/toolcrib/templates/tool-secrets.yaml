{{- range $namespace, $settings := .Values.perNamespace }}
{{- if not (has $namespace $.Values.namespaces) }}
{{- fail (printf "perNamespace.%s is not one of namespaces" $namespace) }}
{{- end }}
{{- $secrets := $settings.secrets | default dict }}
{{- $readers := list
  (list "toolcrib-secrets:gateway" $namespace "toolcrib-gateway" $secrets.gateway)
  (list "toolcrib-secrets:console" $.Release.Namespace "toolcrib-console" $secrets.console)
  (list "toolcrib-secrets:operator" $.Release.Namespace "toolcrib-operator" $secrets.operator) }}
{{- range $account, $names := $secrets.agents }}
{{- $readers = append $readers (list (print "toolcrib-secrets:agent:" $account) $namespace $account $names) }}
{{- end }}
{{- range $reader := $readers }}
{{- /* A rule with no names would grant every Secret. */}}
{{- with index $reader 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "toolcrib.metadata" (list (first $reader) $namespace "access") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get, list, watch]
---
{{ include "toolcrib.binding" (list (first $reader) $namespace "Role" (first $reader) (index $reader 1) (index $reader 2)) }}
{{- end }}
{{- end }}
{{- end }}
