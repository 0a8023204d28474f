"""What people do to tools and approvals. The command line and the page both call these."""
