"""What `sql()` tells a rule about a statement."""
