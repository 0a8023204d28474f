"""JSON text in and out, with integers of any size kept exact."""

import hashlib
import json
import math
import re
from typing import Any

from pydantic_core import from_json, to_json

Json = dict[str, Any]
MAX_DEPTH = 64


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
        raise ValueError(_TOO_DEEP if "recursion limit" in str(error) else str(error)) from None
    again = compact or to_json(value)
    if again.find(b"Infinity") >= 0 or (len(again) > 2 * MAX_DEPTH and _brackets(again) > MAX_DEPTH):
        check_bounds(value)
    return value, again


def parse_keeping_numbers(text: str) -> tuple[Any, str]:
    """The value, and compact text in which each number is written as it came. A float would round it."""
    value, again = parse_and_rewrite(text)
    if (compact := again.decode()) == text or not _FRACTION.search(text):
        return value, compact
    return value, "".join([dump(from_json(token)) if "\\" in token else token for token in _TOKEN.findall(text)])


_FRACTION = re.compile(r"[0-9][.eE]")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s"]++')


def _brackets(text: bytes) -> int:
    return text.count(b"{") + text.count(b"[")


_TOO_DEEP = f"nesting is deeper than the limit of {MAX_DEPTH}"


def check_bounds(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(type(item) is float and not math.isfinite(item) for item in level):
            raise ValueError("a number is out of range")
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    raise ValueError(_TOO_DEEP)


def dump(value: Any) -> str:
    return to_json(value, inf_nan_mode="strings").decode()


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
