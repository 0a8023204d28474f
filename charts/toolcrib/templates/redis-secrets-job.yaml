{{- /*
Makes Redis's Secrets inside the cluster. It is a hook (PreSync, to Argo CD), so Redis restarts only after a new
namespace's password exists. Its account and roles are hooks too, and are deleted once it has succeeded.
*/}}
{{- /* Takes a namespace and a weight. */}}
{{- define "toolcrib.hook" -}}
{{ include "toolcrib.metadata" (list "toolcrib-redis-secrets" (first .) "redis-secrets") }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: {{ last . | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.redis.secretsJob }}
{{- if or .Values.redis.existingSecrets (not .Values.redis.enabled) }}
{{- fail "redis.secretsJob needs redis.enabled, and cannot go with redis.existingSecrets" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "toolcrib.hook" (list .Release.Namespace -2) }}
{{- range append .Values.namespaces .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "toolcrib.hook" (list . -2) }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      [toolcrib-redis, toolcrib-audit-redis, toolcrib-redis-users, toolcrib-operator-redis, toolcrib-auditor-redis]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "toolcrib.hook" (list . -1) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toolcrib-redis-secrets}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote $.Release.Namespace }}, name: toolcrib-redis-secrets}
{{- end }}
---
apiVersion: batch/v1
kind: Job
{{ include "toolcrib.hook" (list .Release.Namespace 0) }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 600
  template:
    {{- include "toolcrib.pod" (list . "redis-secrets" .Values.operator "") | nindent 4 }}
      serviceAccountName: toolcrib-redis-secrets
      restartPolicy: Never
      containers:
        - name: redis-secrets
          {{- include "toolcrib.container" (list . .Values.image) | nindent 10 }}
          command: [python, -m, toolcrib_operator.redis_secrets]
          args: {{ prepend .Values.namespaces (include "toolcrib.redisAddress" .) | toJson }}
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
{{- end }}
