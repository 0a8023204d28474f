"""The one call path, and the snapshot that it reads."""
