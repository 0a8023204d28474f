{{- if .Values.console.enabled }}
{{- $namespace := .Release.Namespace }}
# The console fills this with the key for its cookies. The chart gives it no data, so no upgrade or sync can change that.
apiVersion: v1
kind: Secret
{{ include "toolcrib.metadata" (list "toolcrib-console-key" $namespace "console") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "toolcrib.metadata" (list "toolcrib-console-sessions" $namespace "access") }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [toolcrib-console-key], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, delete]}
---
{{ include "toolcrib.binding" (list "toolcrib-console-sessions" $namespace "Role" "toolcrib-console-sessions" $namespace "toolcrib-console") }}
---
{{ include "toolcrib.binding" (list "toolcrib-console-reviews" "" "ClusterRole" "system:auth-delegator" $namespace "toolcrib-console") }}
{{- range ternary (list "") .Values.namespaces .Values.clusterWide }}
---
{{ include "toolcrib.binding" (list "toolcrib-console" . "ClusterRole" "toolcrib-console" $namespace "toolcrib-console") }}
{{- end }}
---
# What it reads outside namespaces. Without the namespaces' labels, it shows every cluster policy that may apply.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "toolcrib.metadata" (list "toolcrib-console-cluster" "" "access") }}
rules:
  - {apiGroups: [toolcrib.dev], resources: [clustertoolpolicies], verbs: [list, watch]}
  {{- if .Values.clusterWide }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- end }}
---
{{ include "toolcrib.binding" (list "toolcrib-console-cluster" "" "ClusterRole" "toolcrib-console-cluster" $namespace "toolcrib-console") }}
---
# RBAC cannot limit the console to its sessions and to emergency stops. This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "toolcrib.metadata" (list "toolcrib-console" "" "access") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: ["", toolcrib.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [configmaps, toolpolicies]
        scope: "*"
  matchConditions:
    - name: console
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:toolcrib-console'
  validations:
    - expression: >-
        [dyn(object), dyn(oldObject)].all(it, it == null || (request.resource.resource == 'configmaps'
          ? it.metadata.name.startsWith('toolcrib-session-')
          : 'toolcrib.dev/stop' in it.metadata.?labels.orValue({}) && it.spec.rules.all(rule, rule.action == 'Deny')))
      message: the Toolcrib console writes only its sessions and emergency stops
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "toolcrib.metadata" (list "toolcrib-console" "" "access") }}
spec:
  policyName: toolcrib-console
  validationActions: [Deny]
{{- end }}
