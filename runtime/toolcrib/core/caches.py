"""Caches that are emptied when they are full."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


def keep(cache: dict[Key, Value], key: Key, value: Value, bound: int) -> Value:
    """Stores the value and gives it back. A cache that holds `bound` entries is emptied first."""
    if len(cache) >= bound:
        cache.clear()
    cache[key] = value
    return value
