"""Decides what may be called. Nothing here does I/O: `decision.decide` is a function of a snapshot, a request and facts."""
