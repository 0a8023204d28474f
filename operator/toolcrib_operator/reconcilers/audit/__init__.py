"""Puts decisions, stops and changes into the audit trail."""
