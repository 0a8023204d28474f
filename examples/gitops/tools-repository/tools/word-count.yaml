apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: word-count}
spec:
  description: Count the words in a text.
  python:
    source: |
      def execute(text: str) -> int:
          return len(text.split())
