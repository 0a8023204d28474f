"""Runs inline source in confined worker processes."""
