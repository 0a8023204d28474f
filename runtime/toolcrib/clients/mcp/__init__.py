"""A client of MCP servers, over Streamable HTTP."""
