apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: toolcrib, namespace: flux-system}
spec:
  url: https://git.example.com/platform/toolcrib.git
  ref: {tag: v0.2.0}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: toolcrib, namespace: flux-system}
spec:
  interval: 10m
  releaseName: toolcrib
  targetNamespace: toolcrib-system
  install: {createNamespace: true}
  chart:
    spec:
      chart: ./charts/toolcrib
      sourceRef: {kind: GitRepository, name: toolcrib}
      # By default a new commit changes nothing until Chart.yaml's version does.
      reconcileStrategy: Revision
  values:
    image: {repository: registry.example.com/toolcrib}
    namespaces: [agents]
