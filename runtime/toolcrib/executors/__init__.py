"""The ways a tool can be implemented."""
