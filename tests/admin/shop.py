"""Functions for `toolcrib export` to read."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from datetime import date, datetime
from decimal import Decimal
from textwrap import dedent as dedent
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr, field_validator

print("a module may print")


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Item(BaseModel):
    sku: str = Field(alias="SKU")
    price: Decimal = Decimal(1)
    parts: list[Item] = []

    @field_validator("sku")
    @classmethod
    def _known(cls, sku):
        if sku.startswith("x"):
            raise ValueError(f"unknown: {sku.upper()}")
        return sku


@dataclasses.dataclass
class Receipt:
    total: Decimal
    day: date
    note: str | None = None


def place_order(items: list[Item], at: datetime, speed: Speed = Speed.SLOW, note: str | None = None) -> Receipt:
    """Place an order.

    It ships the same day.

    Args:
        items: What to buy.
        at: When to buy it.
    """
    return Receipt(sum(item.price for item in items), at.date(), f"{speed.name} {note}")


async def setSwitch(y: Literal["on", "off", "010", "1e3"], n: Annotated[int, Field(le=2**64 + 1)] = 1) -> str:
    """Flip it."""
    return f"{y} {n}"


@functools.cache
def awkward(
    model_config: Annotated[str, "Reserved by pydantic."],
    _id: UUID | None = None,
    token: SecretStr = SecretStr("hunter2"),  # noqa: B008
    bound: float = math.inf,
    shape=(1, 2),
    tags: frozenset[str] = Field(default_factory=frozenset, description="Labels."),
):
    """Names and defaults that a schema cannot take as they are."""
    return repr((model_config, _id, token.get_secret_value(), bound, shape, tags))


def undocumented():
    pass


def _private():
    """Not for models."""
