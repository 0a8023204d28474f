image:
  # No image is published: build the Dockerfile, and push it where your cluster can pull it.
  repository: toolcrib
  # Default: the chart's appVersion. Quote a tag that looks like a number.
  tag: ""
  pullPolicy: IfNotPresent
# Names of Secrets, needed in the release's namespace and in each of `namespaces`.
imagePullSecrets: []

# Each gets a gateway and a Redis user. They must exist already.
namespaces: []
# true: the operator serves every namespace. false: it serves, and has rights in, only those above.
clusterWide: true

# Settings for single namespaces:
#   agents:
#     secrets:                     # The tool Secrets that each may read. Nobody can read others.
#       gateway: [weather-key]
#       operator: [github]         # Those of ToolServers.
#       console: [github-client]   # The clients' secrets of tools with auth.user.
#       agents:                    # By service account.
#         support-bot: [weather-key, github]
#     stdioServers: true           # Lets the operator run stdio ToolServers there, as pods.
#     gateway: {replicas: 4}       # Overrides `gateway` below.
perNamespace: {}

operator:
  replicas: 2
  # How long finished approvals are kept.
  retention: 24h
  # A Secret in the release's namespace. Its key `url` is where pending approvals are announced.
  approvalWebhookSecret: ""
  env: {}
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

gateway:
  enabled: true
  replicas: 2
  # How long running calls have once a pod is told to stop. Keep it above your tools' time-outs.
  drainSeconds: 35
  # A kubernetes.io/tls Secret in the gateway's namespace. Without one it speaks plain HTTP.
  tlsSecret: ""
  # Any option of `toolcrib serve`, such as TOOLCRIB_OIDC_ISSUER.
  env: {}
  # Inline tools may use half of the memory limit, and take turns when their limits.memory add up to more.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# The web page as a service, for people who sign in by OIDC.
console:
  enabled: false
  replicas: 2
  # Where browsers reach it, such as https://toolcrib.example.com. Notices link to it.
  url: ""
  oidc:
    issuer: ""
    # Register URL/auth/callback as its redirect URI. Quote an id that looks like a number.
    clientId: ""
    # A Secret in the release's namespace, with the key `clientSecret`. Without one, the console is a public client.
    existingSecret: ""
    # Some providers give groups only for the scope `groups`, and others refuse that scope.
    scopes: [openid, email, profile]
    # These four mean what the API server's --oidc-username-claim and its like do. If it has them, use the same values.
    userClaim: sub
    # Default: ISSUER#, or none for the claim email. "-" means none.
    userPrefix: ""
    groupsClaim: groups
    groupsPrefix: ""
    # A ConfigMap whose key `ca.crt` is the CA of the issuer's certificate.
    caConfigMap: ""
  # How long a sign-in lasts, from 1m to 24h. A change of groups at the provider takes as long to count.
  session: 1h
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # Default: the ingress controller's own certificate.
    tlsSecret: ""
  # If audit.archive is a bucket, one of these two must let the console read it.
  archiveCredentialsSecret: ""
  serviceAccountAnnotations: {}
  env: {}
  resources:
    requests: {cpu: 20m, memory: 192Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

redis:
  # Runs one Redis for the installation.
  enabled: true
  # You supply the Secrets, and the chart makes no passwords. Set it for an external Redis.
  existingSecrets: false
  # A hook makes the Secrets inside the cluster, before each install, upgrade or sync. Set it under Argo CD, which
  # renders the chart without the cluster: there, each render would make new passwords.
  secretsJob: false
  # The host in the URLs that the chart writes. Default: toolcrib-redis.RELEASE-NAMESPACE.svc
  host: ""
  image:
    repository: redis
    tag: "8.2"
    pullPolicy: IfNotPresent
  maxmemory: 512mb
  persistence:
    # false: the audit stream, canary counts, rate limits, budgets and memory go with the pod.
    enabled: true
    size: 4Gi
    # Default: the cluster's default class.
    storageClass: ""
  # Added to runAsUser, runAsGroup and fsGroup 999. On OpenShift those three are left to the cluster.
  podSecurityContext: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# The archiver, which keeps the audit trail. It runs only if there is a Redis.
audit:
  enabled: true
  # s3://BUCKET/PREFIX, gs://... or az://... Default: a volume.
  archive: ""
  # A Secret whose keys become environment variables, such as AWS_ACCESS_KEY_ID.
  credentialsSecret: ""
  # For workload identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  volume:
    size: 20Gi
    # Default: the cluster's default class.
    storageClass: ""
    # Use this claim, and make none.
    existingClaim: ""
  # How long a record may wait in Redis for others to share its file.
  delay: 1m
  # Such as AWS_REGION, or OTEL_EXPORTER_OTLP_LOGS_ENDPOINT.
  env: {}
  # Added to fsGroup 65532. On OpenShift that is left to the cluster.
  podSecurityContext: {}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# Limits what may connect to the chart's pods. What they connect to is left open: tools' upstreams can be anywhere.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach a gateway, besides the pods of its own namespace.
  gatewayFrom: []
  # Those that may reach the console, such as your ingress controller.
  consoleFrom: []
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
