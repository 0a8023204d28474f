"""The gateway's MCP server."""
