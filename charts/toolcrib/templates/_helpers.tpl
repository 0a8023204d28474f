{{/* Names are fixed, not made from the release's: the CRDs and admission policies allow one installation a cluster. */}}

{{/* Takes a component. */}}
{{- define "toolcrib.selector" -}}
app.kubernetes.io/name: toolcrib
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a name, a namespace or "", and a component. */}}
{{- define "toolcrib.metadata" -}}
metadata:
  name: {{ index . 0 | quote }}
  {{- with index . 1 }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "toolcrib.selector" (index . 2) | nindent 4 }}
{{- end }}

{{/* Takes the root and an image. */}}
{{- define "toolcrib.container" -}}
{{- $image := index . 1 -}}
{{- /* By now 1.0 is the same number as 1, and 010 as 8. What --set gives is an int64, and exact. */ -}}
{{- if kindIs "float64" $image.tag -}}
{{- fail (printf "the tag of the image %s was read as a number: put it in quotes" $image.repository) -}}
{{- end -}}
image: {{ printf "%s:%v" $image.repository ($image.tag | default (first .).Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A number from a values file is a float, which would be printed with an exponent. */}}
{{- define "toolcrib.text" -}}
{{ if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end }}

{{- define "toolcrib.env" -}}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ include "toolcrib.text" $value | quote }}}
{{- end }}
{{- end }}

{{/* The start of a pod template. Takes the root, a component, its values, and the Redis credentials that it reads. */}}
{{- define "toolcrib.pod" -}}
{{- $root := index . 0 -}}
{{- $values := index . 2 -}}
{{- $hardened := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
metadata:
  labels: {{- include "toolcrib.selector" (index . 1) | nindent 4 }}
  annotations: {{- merge (dict "checksum/redis" (index . 3 | sha256sum)) $values.podAnnotations | toYaml | nindent 4 }}
spec:
  enableServiceLinks: false
  securityContext: {{- merge $hardened ($values.podSecurityContext | default dict) | toYaml | nindent 4 }}
  {{- with $root.Values.imagePullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with $values.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $values.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "toolcrib.selector" (index . 1) | nindent 10 }}
{{- end }}

{{/* What a Deployment comes with. Takes a namespace, a component, its Service's ports by name, and perhaps
its account's annotations. */}}
{{- define "toolcrib.companions" -}}
{{- $component := index . 1 -}}
{{- $metadata := include "toolcrib.metadata" (list (print "toolcrib-" $component) (first .) $component) -}}
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
{{- with slice . 3 | first }}
  annotations: {{ toJson . }}
{{- end }}
---
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  selector: {{- include "toolcrib.selector" $component | nindent 4 }}
  ports:
    {{- range $name, $port := index . 2 }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "toolcrib.selector" $component | nindent 6 }}
{{- end }}

{{/* Takes a name, a namespace or "", the role's kind and name, and a service account's namespace and name. */}}
{{- define "toolcrib.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if index . 1 }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
{{ include "toolcrib.metadata" (list (index . 0) (index . 1) "access") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 2 }}, name: {{ index . 3 | quote }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ index . 4 | quote }}, name: {{ index . 5 | quote }}}
{{- end }}

{{/* The gateway's values in one namespace, as JSON. Takes the root and the namespace. */}}
{{- define "toolcrib.gateway" -}}
{{- $values := (first .).Values -}}
{{ mergeOverwrite (deepCopy $values.gateway) (dig (last .) "gateway" dict $values.perNamespace) | toJson }}
{{- end }}

{{/* Redis passwords by user, as JSON: those in the cluster, or new ones. Empty if the chart makes none. */}}
{{- define "toolcrib.passwords" -}}
{{- if not (hasKey .Values "passwords") }}
  {{- $passwords := dict }}
  {{- if and .Values.redis.enabled (not .Values.redis.existingSecrets) (not .Values.redis.secretsJob) }}
    {{- $kept := (lookup "v1" "Secret" .Release.Namespace "toolcrib-redis-users").data | default dict }}
    {{- $users := list "operator" "auditor" }}
    {{- range .Values.namespaces }}{{ $users = concat $users (list (print "ns-" .) (print "auditor-" .)) }}{{ end }}
    {{- range $users }}{{ $_ := set $passwords . (get $kept . | b64dec | default (randAlphaNum 40)) }}{{ end }}
  {{- end }}
  {{- /* Remembered, so that every template sees the same ones. */}}
  {{- $_ := set .Values "passwords" $passwords }}
{{- end }}
{{- toJson .Values.passwords }}
{{- end }}

{{- define "toolcrib.redisAddress" -}}
{{ .Values.redis.host | default (printf "toolcrib-redis.%s.svc" .Release.Namespace) }}:6379
{{- end }}

{{/* Takes the root and a user. Empty if the chart makes no passwords. */}}
{{- define "toolcrib.redisUrl" -}}
{{- $root := first . }}
{{- $user := last . }}
{{- with get (include "toolcrib.passwords" $root | fromJson) $user }}
{{- printf "redis://%s:%s@%s" $user (urlquery . | replace "+" "%20") (include "toolcrib.redisAddress" $root) }}
{{- end }}
{{- end }}
