# For gateways, and never for agents: whoever has this can read users' refresh tokens. It cannot create a connection.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-connections
rules:
  - apiGroups: [toolcrib.dev]
    resources: [toolconnections]
    verbs: [get, list, watch, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-connection-key]
    verbs: [get]
---
# For the console, which reads a tool's settings from the state, and stores what the user grants.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-connector
rules:
  - apiGroups: [toolcrib.dev]
    resources: [toolconnections]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-connection-key]
    verbs: [get]
---
# May see and revoke anyone's connections, but not read their tokens.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-connection-admin
rules:
  - apiGroups: [toolcrib.dev]
    resources: [toolconnections]
    verbs: [get, list, watch, delete]
