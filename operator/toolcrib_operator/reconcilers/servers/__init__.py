"""The reconciler for ToolServers, with the rules for which Tools a server owns."""
