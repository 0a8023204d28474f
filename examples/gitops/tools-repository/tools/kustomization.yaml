apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - refund.yaml
  - refund-rules.yaml
  - word-count.yaml
