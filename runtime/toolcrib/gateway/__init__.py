"""`toolcrib serve`: a Toolbox over MCP and REST, for callers that prove who they are."""
