"""What the lists share: their filter, their pages, and the flags on their rows."""

from collections.abc import Sequence
from typing import Literal, TypeVar

from pydantic import BaseModel, Field

from toolcrib.core.jsontext import Json

ROWS = 50
NO_NAMESPACE = "-"
"""Stands for the namespace in the address of something that belongs to the whole cluster."""
Row = TypeVar("Row")


class Search(BaseModel):
    """The words that a row must have, which rows to show, and the first of them."""

    q: str = Field(default="", max_length=500)
    show: str = ""
    start: int = Field(default=0, ge=0)

    def matches(self, *texts: object) -> bool:
        text = " ".join(str(each) for each in texts if each).casefold()
        return all(word in text for word in self.q.casefold().split())

    def page(self, found: Sequence[Row]) -> tuple[Sequence[Row], Json]:
        """One page of rows, and where it is among them all. A start past the end gives the last page."""
        start = max(0, min(self.start, (len(found) - 1) // ROWS * ROWS))
        return found[start : start + ROWS], {"start": start, "size": ROWS, "found": len(found)}


def address(resource: Json) -> Json:
    return {"namespace": resource["metadata"].get("namespace", NO_NAMESPACE), "name": resource["metadata"]["name"]}


def by_name(resource: Json) -> tuple[str, str]:
    return resource["metadata"]["name"], resource["metadata"].get("namespace", "")


def conditions_of(resource: Json) -> dict[str, Json]:
    return {each["type"]: each for each in resource.get("status", {}).get("conditions", ())}


def flag(tone: Literal["good", "plain", "wait", "bad"], word: str, message: str | None = None) -> Json:
    """One statement about a resource. Those whose tone is `wait` or `bad` need someone's attention."""
    return {"tone": tone, "word": word, "message": message}


def needs_attention(flags: list[Json]) -> bool:
    return any(each["tone"] in ("wait", "bad") for each in flags)
