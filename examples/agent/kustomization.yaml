apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agents
resources: [deployment.yaml, tools.yaml]
configMapGenerator:
  - name: support-bot
    files: [agent.py]
