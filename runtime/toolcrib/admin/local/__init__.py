"""The whole system on loopback, as `toolcrib up` and the tests run it."""
