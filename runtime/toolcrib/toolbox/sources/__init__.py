"""Where a Toolbox gets its tools and policies: a cluster, or files."""
