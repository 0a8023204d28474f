apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: tools, namespace: flux-system}
spec:
  url: https://git.example.com/platform/tools.git
  ref: {branch: main}
  interval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: tools, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: tools}
  path: ./tools
  targetNamespace: agents
  prune: true
  wait: true
  timeout: 2m
  interval: 10m
  # The first attempt fails until the chart's CRDs exist.
  retryInterval: 30s
