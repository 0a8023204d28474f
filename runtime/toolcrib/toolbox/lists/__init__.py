"""Lists of tools for each caller, in each model provider's format."""
