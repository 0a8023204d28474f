{{- $audit := deepCopy .Values.audit }}
{{- if and $audit.enabled (or .Values.redis.enabled .Values.redis.existingSecrets) }}
{{- if and $audit.archive $audit.volume.existingClaim }}
{{- fail "audit.archive and audit.volume.existingClaim each say where the archive is: set only one" }}
{{- end }}
{{- /* The volume must be writable by the image's user. OpenShift picks a group itself, and refuses any other. */}}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- $group := dict "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch" }}
{{- $_ := set $audit "podSecurityContext" (mergeOverwrite $group $audit.podSecurityContext) }}
{{- end }}
{{- $namespace := .Release.Namespace }}
{{- $kept := "{helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: \"Prune=false,Delete=false\"}" }}
apiVersion: v1
kind: ServiceAccount
{{ include "toolcrib.metadata" (list "toolcrib-archiver" $namespace "archiver") }}
  annotations: {{ toJson $audit.serviceAccountAnnotations }}
---
# The archiver fills this with its signing key. The chart gives it no data, so no upgrade or sync can change that.
apiVersion: v1
kind: Secret
{{ include "toolcrib.metadata" (list "toolcrib-audit-key" $namespace "archiver") }}
  annotations: {{ $kept }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "toolcrib.metadata" (list "toolcrib-archiver" $namespace "access") }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [toolcrib-audit-key], verbs: [get, update]}
---
{{ include "toolcrib.binding" (list "toolcrib-archiver" $namespace "Role" "toolcrib-archiver" $namespace "toolcrib-archiver") }}
---
apiVersion: v1
kind: Service
{{ include "toolcrib.metadata" (list "toolcrib-archiver" $namespace "archiver") }}
spec:
  selector: {{- include "toolcrib.selector" "archiver" | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- if not (or $audit.archive $audit.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "toolcrib.metadata" (list "toolcrib-audit" $namespace "archiver") }}
  annotations: {{ $kept }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $audit.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $audit.volume.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "toolcrib.metadata" (list "toolcrib-archiver" $namespace "archiver") }}
spec:
  # Records wait in Redis while it is replaced. Two at once would be safe, but could not share the volume.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "toolcrib.selector" "archiver" | nindent 6 }}
  template:
    {{- include "toolcrib.pod" (list . "archiver" $audit (include "toolcrib.redisUrl" (list . "operator"))) | nindent 4 }}
      serviceAccountName: toolcrib-archiver
      containers:
        - name: archiver
          {{- include "toolcrib.container" (list . .Values.image) | nindent 10 }}
          args: [archiver, --key-secret=toolcrib-audit-key, --metrics-port=9090, --delay={{ $audit.delay }}]
          env:
            - name: TOOLCRIB_REDIS_URL
              valueFrom: {secretKeyRef: {name: toolcrib-operator-redis, key: url}}
            - {name: TOOLCRIB_AUDIT_ARCHIVE, value: {{ $audit.archive | default "file:///audit" | quote }}}
            {{- include "toolcrib.env" $audit.env | indent 12 }}
          {{- with $audit.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 3
          resources: {{- toYaml $audit.resources | nindent 12 }}
      {{- if not $audit.archive }}
          volumeMounts:
            - {name: archive, mountPath: /audit}
      volumes:
        - name: archive
          persistentVolumeClaim: {claimName: {{ $audit.volume.existingClaim | default "toolcrib-audit" | quote }}}
      {{- end }}
{{- end }}
