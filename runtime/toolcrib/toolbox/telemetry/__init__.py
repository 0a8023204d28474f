"""What is kept of each call: its audit record, its span and its metrics."""
