apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata:
  name: greet
spec:
  description: Greet someone by name.
  limits: {memory: 128Mi}
  python:
    source: |
      def execute(name: str) -> str:
          return f"Hello, {name}."
