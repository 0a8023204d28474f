"""Policies: which apply to a tool and a caller, and what they decide. No I/O."""
