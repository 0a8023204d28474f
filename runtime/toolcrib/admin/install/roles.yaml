# Bind toolcrib-operator and toolcrib-cluster-author with a ClusterRoleBinding, and the others in each namespace.
# The admission policy toolcrib-operator limits the operator's writes to its own objects.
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
  - apiGroups: [toolcrib.dev]
    resources: [clustertoolpolicies]
    verbs: [list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [clustertoolpolicies/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [toolcrib-operator]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-digest-key, toolcrib-webhooks]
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
    resources: [tools, toolservers]
    verbs: [list]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals]
    verbs: [get, list, watch, create]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals/status]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-digest-key]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-stdio]
    verbs: [get, list, watch]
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
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
# Writing a Tool is as powerful as creating a pod in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-author
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools, toolpolicies, toolservers]
    verbs: [get, list, watch, create, update, patch, delete]
  # A stop cancels the approvals that it selects. Writing status cannot grant one.
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals]
    verbs: [get, list]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-cluster-author
rules:
  - apiGroups: [toolcrib.dev]
    resources: [clustertoolpolicies]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-viewer
rules:
  - apiGroups: [toolcrib.dev]
    resources: [clustertoolpolicies]
    verbs: [get, list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [tools, toolpolicies, toolservers, toolcallapprovals]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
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
---
# May name the user of a gateway call, and pass on that user's answers. It cannot vouch for approvers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-user-voucher
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools]
    verbs: [call, vouch]
---
# The console's own account. It checks each person's RBAC before it uses one of these rights for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-console
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools, toolpolicies, toolservers, toolcallapprovals]
    verbs: [get, list, watch]
  - apiGroups: [toolcrib.dev]
    resources: [toolcallapprovals]
    verbs: [patch, vouch]
  # For emergency stops. The chart's admission policy toolcrib-console keeps it from writing any other policy.
  - apiGroups: [toolcrib.dev]
    resources: [toolpolicies]
    verbs: [create, update, delete]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
# May read the audit trail on a page that signs people in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-auditor
rules:
  - apiGroups: [toolcrib.dev]
    resources: [tools]
    verbs: [audit]
