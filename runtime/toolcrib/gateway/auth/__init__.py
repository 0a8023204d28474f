"""Tells who is calling, from a service account token or an OIDC token."""
