"""Clients of the servers that Toolcrib talks to: Kubernetes, Redis, HTTP upstreams and MCP servers."""
