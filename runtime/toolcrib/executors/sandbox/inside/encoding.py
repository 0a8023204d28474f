"""Writes what a tool gives as JSON."""

import datetime
import enum
import json
import os
from collections import deque
from collections.abc import Mapping
from typing import Any


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset | deque):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ in ("decimal", "uuid"):
        return str(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "tolist"):  # Arrays, and NumPy's numbers.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False, default=_plain).encode


def encode(value: Any) -> str:
    """Pydantic takes over for models, rarer types and keys that are not text. Only then is its import paid for."""
    try:
        return _encode(value)
    except TypeError:
        from pydantic_core import to_jsonable_python

        return _encode(to_jsonable_python(value, by_alias=True, fallback=_plain))
