"""OAuth access tokens for upstreams: getting them, keeping them, and sending each only where it belongs."""
