"""`toolcrib up`: the whole system on loopback, with no Docker."""
