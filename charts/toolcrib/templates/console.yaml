{{- $console := .Values.console }}
{{- if $console.enabled }}
{{- $oidc := $console.oidc }}
{{- $url := required "the console needs console.url, such as https://toolcrib.example.com" $console.url }}
{{- $env := dict "TOOLCRIB_CONSOLE_URL" $url "TOOLCRIB_SESSION" $console.session }}
{{- $_ := set $env "TOOLCRIB_OIDC_ISSUER" (required "the console needs console.oidc.issuer" $oidc.issuer) }}
{{- $_ = set $env "TOOLCRIB_OIDC_CLIENT_ID" (required "the console needs console.oidc.clientId" $oidc.clientId) }}
{{- $_ = set $env "TOOLCRIB_OIDC_SCOPES" (join " " $oidc.scopes) }}
{{- $_ = set $env "TOOLCRIB_OIDC_USER_CLAIM" $oidc.userClaim }}
{{- $_ = set $env "TOOLCRIB_OIDC_USER_PREFIX" $oidc.userPrefix }}
{{- $_ = set $env "TOOLCRIB_OIDC_GROUPS_CLAIM" $oidc.groupsClaim }}
{{- $_ = set $env "TOOLCRIB_OIDC_GROUPS_PREFIX" $oidc.groupsPrefix }}
{{- if $oidc.caConfigMap }}{{ $_ = set $env "TOOLCRIB_OIDC_CA_FILE" "/oidc/ca.crt" }}{{ end }}
{{- if and .Values.audit.enabled .Values.audit.archive }}
{{- if and .Values.audit.credentialsSecret (not $console.archiveCredentialsSecret) }}
{{- fail "the console reads audit.archive, so it needs console.archiveCredentialsSecret. Its keys need only read" }}
{{- end }}
{{- $_ = set $env "TOOLCRIB_AUDIT_ARCHIVE" .Values.audit.archive }}
{{- /* Where the bucket is, but not the archiver's own way in. */}}
{{- range $name, $value := .Values.audit.env }}
{{- if regexMatch "^(AWS|AZURE|GOOGLE)_.*(REGION|ENDPOINT|ENDPOINT_URL|ALLOW_HTTP|ACCOUNT_NAME)$" $name }}{{ $_ = set $env $name $value }}{{ end }}
{{- end }}
{{- end }}
{{- include "toolcrib.companions" (list .Release.Namespace "console" (dict "http" 8080) $console.serviceAccountAnnotations) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "toolcrib.metadata" (list "toolcrib-console" .Release.Namespace "console") }}
spec:
  replicas: {{ $console.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "toolcrib.selector" "console" | nindent 6 }}
  template:
    {{- include "toolcrib.pod" (list . "console" $console (include "toolcrib.redisUrl" (list . "auditor"))) | nindent 4 }}
      serviceAccountName: toolcrib-console
      containers:
        - name: console
          {{- include "toolcrib.container" (list . .Values.image) | nindent 10 }}
          args:
            - console
            - --host=
            {{- if not .Values.clusterWide }}
            {{- range .Values.namespaces }}
            - --show={{ . }}
            {{- end }}
            {{- end }}
          env:
            {{- if or .Values.redis.enabled .Values.redis.existingSecrets }}
            - name: TOOLCRIB_REDIS_URL
              valueFrom: {secretKeyRef: {name: toolcrib-auditor-redis, key: url}}
            {{- end }}
            {{- with $oidc.existingSecret }}
            - name: TOOLCRIB_OIDC_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: clientSecret}}
            {{- end }}
            {{- include "toolcrib.env" (mergeOverwrite $env $console.env) | indent 12 }}
          {{- with $console.archiveCredentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # It goes on answering until the Service has stopped sending to it.
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml $console.resources | nindent 12 }}
      {{- with $oidc.caConfigMap }}
          volumeMounts:
            - {name: oidc, mountPath: /oidc, readOnly: true}
      volumes:
        - name: oidc
          configMap: {name: {{ quote . }}}
      {{- end }}
{{- if $console.ingress.enabled }}
{{- $host := (urlParse $url).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "toolcrib.metadata" (list "toolcrib-console" .Release.Namespace "console") }}
  annotations: {{ toJson $console.ingress.annotations }}
spec:
  {{- with $console.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $console.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: toolcrib-console, port: {name: http}}}}
{{- end }}
{{- end }}
