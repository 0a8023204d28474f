{{- if not .Values.clusterWide }}
# All that an operator of named namespaces may do outside them: read the ClusterToolPolicies and the labels that
# they select by, and write their status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "toolcrib.metadata" (list "toolcrib-cluster-policies" "" "access") }}
rules:
  - {apiGroups: [toolcrib.dev], resources: [clustertoolpolicies], verbs: [list, watch]}
  - {apiGroups: [toolcrib.dev], resources: [clustertoolpolicies/status], verbs: [update]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: {{ toJson .Values.namespaces }}, verbs: [list, watch]}
---
{{ include "toolcrib.binding" (list "toolcrib-cluster-policies" "" "ClusterRole" "toolcrib-cluster-policies" .Release.Namespace "toolcrib-operator") }}
{{- end }}
