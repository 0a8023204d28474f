{{- $redis := deepCopy .Values.redis }}
{{- /* Redis's image starts as root, so it needs a user. OpenShift picks one itself, and refuses any other. */}}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- $user := dict "runAsUser" 999 "runAsGroup" 999 "fsGroup" 999 }}
{{- range $key, $value := $redis.podSecurityContext }}{{ $_ := set $user $key $value }}{{ end }}
{{- $_ := set $redis "podSecurityContext" $user }}
{{- end }}
{{- if $redis.enabled }}
apiVersion: v1
kind: Service
{{ include "toolcrib.metadata" (list "toolcrib-redis" .Release.Namespace "redis") }}
spec:
  selector: {{- include "toolcrib.selector" "redis" | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
{{ include "toolcrib.metadata" (list "toolcrib-redis" .Release.Namespace "redis") }}
spec:
  replicas: 1
  serviceName: toolcrib-redis
  # With OrderedReady, a pod that cannot start would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "toolcrib.selector" "redis" | nindent 6 }}
  template:
    {{- include "toolcrib.pod" (list . "redis" $redis (include "toolcrib.passwords" .)) | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          {{- include "toolcrib.container" (list . $redis.image) | nindent 10 }}
          command:
            - sh
            - -c
            - | {{- .Files.Get "files/redis.sh" | trim | nindent 14 }}
            - redis.sh
            {{- range .Values.namespaces }}
            - {{ quote . }}
            {{- end }}
          workingDir: /data
          env:
            - {name: PASSWORDS, value: /passwords}
            - {name: ACL, value: /acl/users.acl}
            - {name: LISTEN, value: --port 6379}
            - {name: MAXMEMORY, value: {{ $redis.maxmemory }}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli --user probe --pass none --no-auth-warning ping | grep -q PONG"]
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          resources: {{- toYaml $redis.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: acl, mountPath: /acl}
            - {name: passwords, mountPath: /passwords, readOnly: true}
      volumes:
        - {name: acl, emptyDir: {medium: Memory}}
        - {name: passwords, secret: {secretName: toolcrib-redis-users}}
  {{- if not $redis.persistence.enabled }}
        - {name: data, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    # As the API server stores it. The list is replaced whole, so anything left out would show as a difference.
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        volumeMode: Filesystem
        {{- with $redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $redis.persistence.size }}}
      status: {phase: Pending}
  {{- end }}
{{- end }}
