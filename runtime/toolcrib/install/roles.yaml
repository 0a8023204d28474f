# Bind toolcrib-operator with a ClusterRoleBinding, and the others with a RoleBinding in each namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-operator
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools, toolpolicies, toolservers, toolcallapprovals]
    verbs: [get, list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [tools]
    verbs: [create, update, delete]
  - apiGroups: [toolcrib.dev]
    resources: [tools/status, toolpolicies/status, toolservers/status, toolcallapprovals/status]
    verbs: [update]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals]
    verbs: [delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # RBAC cannot limit `create` to one name. The admission policy toolcrib-digest-key does.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-digest-key]
    verbs: [get]
---
# Tools' Secrets are not here: grant each by name, with get, list and watch.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-agent
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [toolpolicies]
    verbs: [list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals]
    verbs: [get, list, watch, create]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-digest-key]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-approver
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools]
    verbs: [get, list, watch, approve]
  - apiGroups: [toolcrib.dev]
    resources: [toolpolicies]
    verbs: [get, list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals]
    verbs: [get, list, watch, patch]
---
# May call tools through a gateway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-caller
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools]
    verbs: [call]
