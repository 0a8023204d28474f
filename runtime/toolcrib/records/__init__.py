"""What is kept of each call: its audit record, and its metrics."""
