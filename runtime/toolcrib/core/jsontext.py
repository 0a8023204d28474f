"""JSON text in and out, with integers of any size kept exact."""

import hashlib
import json
import math
from typing import Any

import msgspec
from pydantic_core import from_json, to_json

Json = dict[str, Any]
MAX_DEPTH = 64
TOO_DEEP = f"nesting is deeper than the limit of {MAX_DEPTH}"


def parse(text: str | bytes) -> Any:
    """Raises ValueError for anything that is not plain JSON within the nesting limit."""
    return parse_and_rewrite(text)[0]


def parse_and_rewrite(text: str | bytes, compact: bytes | None = None) -> tuple[Any, bytes]:
    """The value, and its compact text, which the checks need anyway. Pass that in if it is known."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except TypeError:
        raise ValueError("the text is not valid Unicode") from None
    except ValueError as error:
        raise ValueError(TOO_DEEP if "recursion limit" in str(error) else str(error)) from None
    again = compact or to_json(value)
    # Walking the value is slow, so it is done only where the text shows that a limit may have been passed.
    may_be_deep = len(again) > 2 * MAX_DEPTH and again.count(b"{") + again.count(b"[") > MAX_DEPTH
    if may_be_deep or again.find(b"Infinity") >= 0:
        _check_bounds(value)
    return value, again


def with_numbers_as_written(text: str | bytes, *keys: str) -> str:
    """Compact text of the value under `keys`, in JSON that `parse` accepts. No number is rounded to a float."""
    value = json.loads(text, parse_float=msgspec.Raw)
    for key in keys:
        value = value[key]
    return msgspec.json.encode(value).decode()


def _check_bounds(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(type(item) is float and not math.isfinite(item) for item in level):
            raise ValueError("a number is out of range")
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    raise ValueError(TOO_DEEP)


def dump(value: Any) -> str:
    return to_json(value, inf_nan_mode="strings").decode()


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dump(value)


def canonical(value: Any) -> str:
    """One text for equal values, whatever the order of their keys."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def by_name(arguments: Json) -> str:
    """Arguments in the order of their names. Within each, keys keep their order, which may mean something."""
    return json.dumps(dict(sorted(arguments.items())), separators=(",", ":"), ensure_ascii=False)


def digest(value: Any, length: int = 16) -> str:
    return hashlib.sha256(canonical(value).encode(errors="replace")).hexdigest()[:length]


def encodable(text: str) -> str:
    """Replaces lone surrogates, which no encoding can carry."""
    return text.encode(errors="replace").decode()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
