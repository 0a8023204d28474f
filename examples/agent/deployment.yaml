apiVersion: v1
kind: ServiceAccount
metadata:
  name: support-bot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: support-bot
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toolcrib-agent}
subjects:
  - {kind: ServiceAccount, name: support-bot}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support-bot
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: support-bot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: support-bot}
    spec:
      serviceAccountName: support-bot
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          # An image of your own needs the toolcrib package, and libseccomp2 for inline tools.
          image: toolcrib:0.2.0
          command: [python, /agent/agent.py]
          env:
            # The chart writes this Secret into each namespace that it lists.
            - name: TOOLCRIB_REDIS_URL
              valueFrom:
                secretKeyRef: {name: toolcrib-redis, key: url, optional: true}
          ports:
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 192Mi}
            # Inline tools may use half of it.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: program, mountPath: /agent, readOnly: true}
      volumes:
        - name: program
          configMap: {name: support-bot}
