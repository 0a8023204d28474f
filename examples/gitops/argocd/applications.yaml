apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: toolcrib, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/toolcrib.git
    targetRevision: v0.2.0
    path: charts/toolcrib
    helm:
      valuesObject:
        image: {repository: registry.example.com/toolcrib}
        namespaces: [agents]
        # Argo CD renders without the cluster, so a hook makes Redis's passwords there.
        redis: {secretsJob: true}
  destination: {server: "https://kubernetes.default.svc", namespace: toolcrib-system}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [ServerSideApply=true, CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: tools, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/tools.git
    targetRevision: main
    path: tools
  destination: {server: "https://kubernetes.default.svc", namespace: agents}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Server-side apply keeps the nulls in a schema. A policy that leaves Git goes after the other changes are healthy.
    syncOptions: [ServerSideApply=true, PruneLast=true]
    # The first sync fails until the chart's CRDs exist.
    retry:
      limit: 10
      backoff: {duration: 10s, factor: 2, maxDuration: 3m}
