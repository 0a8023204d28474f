"""Keeps secrets and sensitive arguments out of whatever is shown or stored."""

import functools
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from toolcrib.core import escapes, jsontext, media
from toolcrib.core.escapes import Span
from toolcrib.core.result import Result

MASK = "***"
# Python calls these printable, but they show as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_LAYERS = 4
"""How many times over a value may have been escaped, as in a URL in JSON in an exception's repr."""
_HEAD = 100
_MAX_MATCHES = 100_000
# pydantic keeps the first 25 and the last 24 bytes of a long input, so no search for a whole value finds it.
_SHORTENED = re.compile(r"(?<=input_value=)(?>.{1,80}?\.\.\.).{1,120}?(?=, input_type=\w+\])")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_SETTING = re.compile(
    r"(.*[_-])?(type|host(name)?|port|region|user(_?name)?|database|db(name)?|env(ironment)?|domain|project(_?id)?)",
    re.IGNORECASE,
)
"""The fields that stand beside a credential in a JSON-valued Secret, and that good results are full of."""


def masked(arguments: dict[str, Any], sensitive: Collection[str]) -> dict[str, Any]:
    return {name: MASK if name in sensitive else value for name, value in arguments.items()}


def scrub(text: str, values: Iterable[Any]) -> str:
    """Masks each value, however short, and its parts. For errors, logs and audit, where too much does no harm."""
    distinct = set(leaves(list(values)))
    distinct |= {part for value in distinct for _, part in _parts(value) if len(part) >= 4}
    if len(distinct) > 1000 or len(distinct) * len(text) > 2**25:  # Searching would hold up the event loop.
        return MASK
    return _Search(distinct, cut_short=True).mask(text)


def mask_result(result: Result, secrets: Iterable[str]) -> None:
    """Masks the Secrets that a good result gives back, in its text, its value and its content blocks."""
    search = _search_for_results(tuple(secrets))
    if not search.values:
        return
    text = search.mask(result.text)
    if result.content is not None:
        blocks = [_mask_block(block, search) for block in result.content]
        result.value = blocks if result.value == result.content else search.mask_json(result.value)
        result.content = blocks
    elif text != result.text:  # Without blocks, the text shows all of the value.
        result.value = search.mask_json(result.value)
    result.text = text


def reveals(text: str, secrets: Iterable[str]) -> bool:
    """Whether `text` holds anything that would be masked in a good result."""
    return bool(_search_for_results(tuple(secrets)).spans(text))


@functools.lru_cache(maxsize=256)
def _search_for_results(secrets: tuple[str, ...]) -> "_Search":
    parts = (part for secret in secrets for name, part in _parts(secret) if not _SETTING.fullmatch(name))
    return _Search(filter(_is_distinctive, map(str.strip, (*secrets, *parts))), cut_short=False)


def _is_distinctive(value: str) -> bool:
    """A value such as "1" or "prod" turns up in results by chance. Masking it would wreck them, and give it away."""
    mixed = any(map(str.isalpha, value)) and any(map(str.isdigit, value))
    return len(value) >= (6 if mixed else 8)


def _mask_block(block: jsontext.Json, search: "_Search") -> jsontext.Json:
    """Binary data is masked with as many bytes as it had, so that the offsets in a file stay true."""
    if (file := media.file_fields(block)) and (data := media.decoded(file[1])):
        for secret in map(str.encode, search.values):
            data = data.replace(secret, b"*" * len(secret))
        block = media.with_data(block, data)
    return dict(search.mask_json(block))


def leaves(value: Any) -> Iterator[str]:
    return (leaf for _, leaf in _fields("", value))


def _fields(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _fields(key, child)
    elif isinstance(value, list):
        for child in value:
            yield from _fields(name, child)
    elif value is not None and not isinstance(value, bool):
        yield name, str(value)


def _parts(value: str) -> Iterator[tuple[str, str]]:
    """What a tool may take out of a value, with its name if it has one: JSON's fields, a key's lines, a password."""
    if value.lstrip().startswith(("{", "[", '"')):
        try:
            fields = list(_fields("", jsontext.parse(value)))
        except ValueError:
            pass
        else:
            for name, field in fields:
                yield name, field
                yield from _parts(field)
            return
    if "\n" in value.strip():
        yield from (("", line) for line in map(str.strip, value.split("\n")) if len(line) >= 16 and line[0] != "-")
    yield from (("", unquote(password)) for password in _URL_PASSWORD.findall(value))


class _Search:
    """Finds some values in a text, however they were escaped.

    No list of a value's spellings is complete, since each encoder chooses which characters to escape and how. So the
    text is unescaped, one layer at a time, and each layer is searched. A value may hold what looks like an escape, and
    lose it along with the real ones, so its own layers are searched for too.

    With `cut_short`, the first `_HEAD` characters of a long value are enough, as error messages often cut one short.
    """

    def __init__(self, values: Iterable[str], *, cut_short: bool) -> None:
        self.values = sorted({form for value in values for form in (value, value.strip()) if form}, key=len)[::-1]
        self._head = _HEAD if cut_short else None
        self._words = [max(re.findall("[A-Za-z0-9]*", value[:_HEAD]), key=len) for value in self.values]

    @functools.cached_property
    def _needles(self) -> set[str]:
        # A form writes a space as "+", and SQL and CSV double their quotes.
        swaps = (" ", "+"), ("'", "''"), ('"', '""')
        forms = {*self.values, *(value.replace(*swap) for value in self.values for swap in swaps)}
        return {layer for form in forms for layer in layers(form)} - {""}

    def mask(self, text: str) -> str:
        if self.values:
            text = without_shortened_inputs(text)
        return mask_spans(text, self.spans(text))

    def spans(self, text: str) -> list[Span]:
        """In order, though they may overlap."""
        if not self.values or not (any(word in text for word in self._words) or escapes.may_escape_alphanumerics(text)):
            return []
        spans: list[Span] = []
        for layer in reversed(layers(text)):
            spans = spans and escapes.spans_before_unescaping(layer, spans)
            spans += itertools.islice(self._matches(layer), _MAX_MATCHES)
            if len(spans) >= _MAX_MATCHES:
                return [(0, len(text))]
        return sorted(spans)

    def _matches(self, text: str) -> Iterator[Span]:
        for needle in self._needles:
            head, end = needle[: self._head], 0
            while (start := text.find(head, end)) >= 0:
                end = start + len(head)
                while end - start < len(needle) and text.startswith(needle[end - start], end):
                    end += 1
                yield start, end

    def mask_json(self, value: Any) -> Any:
        if type(value) is str:
            return self.mask(value)
        if self.mask(text := jsontext.dump(value)) == text:
            return value
        if type(value) is dict:
            return {self.mask(key): self.mask_json(child) for key, child in value.items()}
        return [self.mask_json(child) for child in value] if type(value) is list else MASK


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """The spans are in order. Those that overlap get one mask."""
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        if start >= done:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]


def layers(text: str) -> list[str]:
    """The text, and what it becomes as each layer of escapes is taken off."""
    found = [text]
    if "\\" in text or "%" in text or "&" in text:
        while len(found) <= _LAYERS and (plainer := escapes.unescape(found[-1])) != found[-1]:
            found.append(plainer)
    return found


def without_shortened_inputs(text: str) -> str:
    return _SHORTENED.sub(MASK, text) if "input_value=" in text else text


def printable(text: str) -> str:
    """Escapes whatever a terminal or a page would act on or hide: controls, bidi marks, zero widths."""
    if text.isascii() and text.isprintable():
        return text
    return re.sub(r"[^ -~]", lambda match: _visible(match[0]), text)


def _visible(char: str) -> str:
    return char if char.isprintable() and not _BLANK.match(char) else json.dumps(char)[1:-1]
