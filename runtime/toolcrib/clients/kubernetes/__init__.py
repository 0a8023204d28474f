"""The Kubernetes API: credentials, requests, and an informer."""
