"""The reconciler for ToolPolicies, with its record of which versions are in force."""
