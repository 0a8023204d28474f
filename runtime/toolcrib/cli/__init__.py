"""The `toolcrib` command. Each module parses and prints; the work is done below this layer.

Commands import what they need when they run, so that `--help` stays quick.
"""
