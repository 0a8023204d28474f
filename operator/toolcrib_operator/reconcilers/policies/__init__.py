"""The reconcilers for ToolPolicies and ClusterToolPolicies, with the record of which versions are in force."""
