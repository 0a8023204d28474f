"""Runs inline Python in confined worker processes. `inside` is the code that those processes run."""
