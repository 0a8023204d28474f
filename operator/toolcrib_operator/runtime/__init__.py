"""What every reconciler runs on: the watches, the work queue, leader election and metrics."""
