"""What people do to tools and policies. The command line and the page both call these modules."""
