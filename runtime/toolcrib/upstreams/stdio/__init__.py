"""MCP servers that speak on standard input and output.

Each runs as the child of a bridge, which serves it over the network. To the rest of Toolcrib it is then an MCP
server like any other. The bridge is a program of its own, `python -m toolcrib.upstreams.stdio`, and is the same in a
pod and on a laptop.
"""
