apiVersion: v2
name: toolcrib
description: A Kubernetes operator and runtime for the tools that AI agents call
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
