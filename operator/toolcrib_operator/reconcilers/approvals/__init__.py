"""The reconciler for ToolCallApprovals, with the notifier that tells approvers about them."""
