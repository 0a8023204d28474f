apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata:
  name: calculator
spec:
  description: Add, subtract, multiply or divide two numbers.
  python:
    source: |
      import operator
      from typing import Literal

      def execute(a: float, op: Literal["+", "-", "*", "/"], b: float) -> float:
          """
          Args:
              a: The left operand.
              op: The operation.
              b: The right operand.
          """
          return {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}[op](a, b)
