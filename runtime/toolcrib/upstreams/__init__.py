"""Turns what an MCP server or an OpenAPI document offers into Tools."""
