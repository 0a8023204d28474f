"""`toolcrib test`: cases in files, taken through the call path with no cluster and no real tool."""
