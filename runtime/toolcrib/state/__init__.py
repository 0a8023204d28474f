"""What the operator hands to Toolboxes, and the pure functions that compile resources into it."""
