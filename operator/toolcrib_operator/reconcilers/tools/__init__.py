"""The reconciler for Tools, with its compiler, its revision history and the wording of its status."""
