"""OpenTelemetry. Only the W3C trace context crosses a boundary: baggage may hold what an upstream should not see."""

import contextlib
from collections.abc import Iterator, Mapping

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_W3C = TraceContextTextMapPropagator()
_TRACER = trace.get_tracer("toolcrib")


def wanted() -> bool:
    """Whether a span would be recorded, or a trace is passing through."""
    # `get_tracer_provider` reads the environment each time. If this name ever goes, every call gets a span.
    return getattr(trace, "_TRACER_PROVIDER", True) is not None or bool(context.get_current())


def span(name: str) -> contextlib.AbstractContextManager[trace.Span]:
    return _TRACER.start_as_current_span(name, record_exception=False, set_status_on_exception=False)


def trace_id(span: trace.Span) -> str | None:
    number = span.get_span_context().trace_id
    return trace.format_trace_id(number) if number else None


def carrier() -> dict[str, str]:
    """`traceparent` and `tracestate`, for HTTP headers or MCP's `_meta`."""
    fields: dict[str, str] = {}
    _W3C.inject(fields)
    return fields


@contextlib.contextmanager
def continued(fields: Mapping[str, str]) -> Iterator[None]:
    token = context.attach(_W3C.extract(fields))
    try:
        yield
    finally:
        context.detach(token)
