"""The operations of an OpenAPI 3.0, OpenAPI 3.1 or Swagger 2 document, as tool definitions."""

from toolcrib.upstreams.openapi.document import InvalidDocument
from toolcrib.upstreams.openapi.operations import offer
from toolcrib.upstreams.openapi.upgrade import was_refused_as_swagger

__all__ = ["InvalidDocument", "offer", "was_refused_as_swagger"]
