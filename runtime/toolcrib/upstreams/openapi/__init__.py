"""The operations of an OpenAPI 3.0 or 3.1 document, as tool definitions."""

from toolcrib.upstreams.openapi.operations import offer

__all__ = ["offer"]
