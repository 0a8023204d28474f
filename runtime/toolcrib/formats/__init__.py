"""Tool definitions as each model provider takes them. No I/O."""
