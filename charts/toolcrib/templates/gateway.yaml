{{- range $namespace := .Values.namespaces }}
{{- $gateway := include "toolcrib.gateway" (list $ $namespace) | fromJson }}
{{- if $gateway.enabled }}
{{- $env := dict "TOOLCRIB_LISTEN" ":8080" "TOOLCRIB_METRICS_LISTEN" ":9090" "TOOLCRIB_DRAIN" (printf "%ds" (int $gateway.drainSeconds)) }}
{{- if $.Values.console.enabled }}{{ $_ := set $env "TOOLCRIB_CONSOLE_URL" $.Values.console.url }}{{ end }}
{{- $scheme := "HTTP" }}
{{- $volumes := $gateway.volumes }}
{{- $mounts := $gateway.volumeMounts }}
{{- with $gateway.tlsSecret }}
{{- $scheme = "HTTPS" }}
{{- $env = merge $env (dict "TOOLCRIB_TLS_CERT" "/tls/tls.crt" "TOOLCRIB_TLS_KEY" "/tls/tls.key") }}
{{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" .)) }}
{{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/tls" "readOnly" true) }}
{{- end }}
---
{{ include "toolcrib.companions" (list $namespace "gateway" (dict "api" 8080 "metrics" 9090)) }}
---
{{ include "toolcrib.binding" (list "toolcrib-gateway" $namespace "ClusterRole" "toolcrib-agent" $namespace "toolcrib-gateway") }}
---
{{ include "toolcrib.binding" (list (print "toolcrib-gateway:" $namespace) "" "ClusterRole" "system:auth-delegator" $namespace "toolcrib-gateway") }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "toolcrib.metadata" (list "toolcrib-gateway" $namespace "gateway") }}
spec:
  replicas: {{ $gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "toolcrib.selector" "gateway" | nindent 6 }}
  template:
    {{- include "toolcrib.pod" (list $ "gateway" $gateway (include "toolcrib.redisUrl" (list $ (print "ns-" $namespace)))) | nindent 4 }}
      serviceAccountName: toolcrib-gateway
      # The pause before SIGTERM, the drain, and time to flush the audit trail.
      terminationGracePeriodSeconds: {{ add 5 $gateway.drainSeconds 15 }}
      containers:
        - name: gateway
          {{- include "toolcrib.container" (list $ $.Values.image) | nindent 10 }}
          args: [serve]
          env:
            {{- if or $.Values.redis.enabled $.Values.redis.existingSecrets }}
            - name: TOOLCRIB_REDIS_URL
              valueFrom: {secretKeyRef: {name: toolcrib-redis, key: url}}
            {{- end }}
            {{- include "toolcrib.env" (mergeOverwrite $env $gateway.env) | indent 12 }}
          ports:
            - {name: api, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # It goes on accepting calls until the Service has stopped sending them.
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml $gateway.resources | nindent 12 }}
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
