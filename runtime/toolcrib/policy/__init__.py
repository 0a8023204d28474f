"""Decides what may be called. Nothing here does I/O."""
