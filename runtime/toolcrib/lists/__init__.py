"""A caller's list of tools: narrowed, searched and cached."""
