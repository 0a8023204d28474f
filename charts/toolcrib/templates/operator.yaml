{{- $operator := .Values.operator }}
{{- include "toolcrib.companions" (list .Release.Namespace "operator" (dict "metrics" 9090)) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "toolcrib.metadata" (list "toolcrib-operator" .Release.Namespace "operator") }}
spec:
  replicas: {{ $operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "toolcrib.selector" "operator" | nindent 6 }}
  template:
    {{- include "toolcrib.pod" (list . "operator" $operator (include "toolcrib.redisUrl" (list . "operator"))) | nindent 4 }}
      serviceAccountName: toolcrib-operator
      containers:
        - name: operator
          {{- include "toolcrib.container" (list . .Values.image) | nindent 10 }}
          args:
            - operator
            - --listen=:9090
            - --retention={{ $operator.retention }}
            {{- if not .Values.clusterWide }}
            {{- range .Values.namespaces | default nil | required "clusterWide=false needs at least one of namespaces" }}
            - --namespace={{ . }}
            {{- end }}
            {{- end }}
          env:
            {{- if or .Values.redis.enabled .Values.redis.existingSecrets }}
            - name: TOOLCRIB_REDIS_URL
              valueFrom: {secretKeyRef: {name: toolcrib-operator-redis, key: url}}
            {{- end }}
            {{- with $operator.approvalWebhookSecret }}
            - name: TOOLCRIB_APPROVAL_WEBHOOK
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            {{- end }}
            {{- $image := include "toolcrib.container" (list . .Values.image) | fromYaml }}
            - name: TOOLCRIB_STDIO
              value: {{ dict "image" $image.image "pullPolicy" $image.imagePullPolicy "pullSecrets" .Values.imagePullSecrets | toJson | quote }}
            {{- if and .Values.console.enabled (not (hasKey $operator.env "TOOLCRIB_CONSOLE_URL")) }}
            - {name: TOOLCRIB_CONSOLE_URL, value: {{ quote .Values.console.url }}}
            {{- end }}
            {{- include "toolcrib.env" $operator.env | indent 12 }}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml $operator.resources | nindent 12 }}
{{- if .Values.clusterWide }}
---
{{ include "toolcrib.binding" (list "toolcrib-operator" "" "ClusterRole" "toolcrib-operator" .Release.Namespace "toolcrib-operator") }}
{{- else }}
{{- range .Values.namespaces }}
---
{{ include "toolcrib.binding" (list "toolcrib-operator" . "ClusterRole" "toolcrib-operator" $.Release.Namespace "toolcrib-operator") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "toolcrib.metadata" (list "toolcrib-leader" .Release.Namespace "access") }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [toolcrib-operator], verbs: [get, update]}
---
{{ include "toolcrib.binding" (list "toolcrib-leader" .Release.Namespace "Role" "toolcrib-leader" .Release.Namespace "toolcrib-operator") }}
{{- end }}
