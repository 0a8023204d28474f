"""Masks any text or JSON value, as some Redact rules ask."""

import bisect
import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from toolcrib.core import escapes, jsontext, masking
from toolcrib.core.escapes import Span
from toolcrib.core.masking import MASK
from toolcrib.policy.policy import BoundRule
from toolcrib.policy.redaction.fields import Fields, copies
from toolcrib.policy.redaction.patterns import Finder, Unsearchable, pattern_problem, regex

_MIN_COPY, _MIN_COPY_AS_KEY = 4, 8
"""A shorter value turns up by chance. Masking it there would wreck the result, and give the value away."""
_MAY_BE_JSON = re.compile(r'\s*[\[{"]')
_ANCHORED_TO_TEXT = re.compile(r"\\[Az]|\(\?[a-zA-Z]*-")
_BEFORE_CUT = re.compile(r"[^\n…]{1,80}\Z")


class _Number(str):
    """A number in JSON text, as it was written. As a float it could lose digits."""


class _Settings:
    """All that some rules ask for, compiled."""

    def __init__(self, rules: Sequence[BoundRule]) -> None:
        from toolcrib.policy.redaction.detectors import CREDENTIAL_FIELDS, DETECTORS  # stdnum is slow to import.

        asked = [rule.spec.redact for rule in rules if rule.spec.redact]
        self.broken = any(map(pattern_problem, asked))
        self.keep_files = all(each.keep_files for each in asked)
        detect = {name for each in asked for name in each.detect or ()}
        names = {name for each in asked for name in each.fields or ()}
        patterns = set() if self.broken else {source for each in asked for source in each.patterns or ()}
        endings = CREDENTIAL_FIELDS if "credential" in detect else ()
        self.finders: list[Finder] = [DETECTORS[name] for name in detect] + [regex(each).spans for each in patterns]
        try:
            self.fields = Fields(names, endings) if names or endings else None
        except ValueError:  # Many rules together name more fields than RE2 will compile.
            self.fields, self.broken = None, True
        if self.fields:
            self.finders.append(self.fields.spans)
        self.joinable = not any(map(_ANCHORED_TO_TEXT.search, patterns))
        """Whether a search of many strings, joined as lines, finds all that a search of each would."""


_settings = functools.lru_cache(maxsize=256)(_Settings)


class Redactor:
    """Masks what is said about one call: `Redactor.enforcing(verdict.redactions)`, then `text` or `json`.

    It remembers the values of the fields that it has masked, and masks those wherever it meets them later. So make one
    for each call. A running call has its own in `Job.redactor`.
    """

    def __init__(self, rules: Iterable[BoundRule], arguments: Any = None) -> None:
        """A tool may repeat one of the call's `arguments` without its name, as in "no customer has 078-05-1120"."""
        self._settings = _settings(tuple(rules))
        self.keep_files = self._settings.keep_files
        self.found = False
        """Whether it has masked anything."""
        self._values: set[str] = set()
        if arguments and self._settings.fields:
            self._gather(arguments, {}, set(), {})

    @classmethod
    def enforcing(cls, rules: Iterable[BoundRule], arguments: Any = None) -> Self | None:
        """For those of a verdict's `redactions` that are not in DryRun. None if there are none."""
        enforced = [rule for rule in rules if rule.enforced]
        return cls(enforced, arguments) if enforced else None

    def knowing(self, other: "Redactor | None") -> Self:
        """Takes over the values that another has remembered."""
        self._values.update(other._values if other else ())
        return self

    def text(self, text: str) -> str:
        masked: str = self.json(text)
        return masked

    def json(self, value: Any) -> Any:
        """A masked copy of plain JSON data. If it cannot be searched, all of it is masked."""
        try:
            return self.searched(value)
        except Unsearchable:
            self.found = True
            return MASK

    def failure(self, text: str) -> str:
        """As `text`, for an error. It may quote the start of a long value, and no detector knows half a number."""
        *cut, last = masking.without_shortened_inputs(self.text(text)).split("…")
        return "…".join([*(piece[:-80] + _BEFORE_CUT.sub(MASK, piece[-80:]) for piece in cut), last])

    def scrub(self, text: str, hidden: Sequence[str], *, failure: bool) -> str:
        """Masks a call's Secrets and sensitive arguments as well.

        Either kind of mask can hide a match from the other. A redacted part of a Secret leaves the rest unrecognised,
        and a sensitive "11" breaks up a card number. So the long values go first, and the short ones last.
        """
        text = masking.scrub(text, [value for value in hidden if len(value) >= 8])
        return masking.scrub(self.failure(text) if failure else self.text(text), hidden)

    def searched(self, value: Any) -> Any:
        """As `json`, but raises Unsearchable."""
        if self._settings.broken:
            raise Unsearchable("a rule cannot be compiled")
        if type(value) is str and not _MAY_BE_JSON.match(value):
            return self._masked(value, _spans(value, self._settings.finders + self._copy_finders()))
        texts: dict[str, None] = {}
        labels: set[str] = set()
        documents: dict[str, Any] = {}
        try:
            self._gather(value, texts, labels, documents)
            masked_labels = self._masked_among(list(labels), [])
            masked_labels |= {each: MASK for each in labels & self._values if len(each) >= _MIN_COPY_AS_KEY}
            self.found |= bool(masked_labels)
            masked_texts = self._masked_among(list(texts), self._copy_finders())
            return self._rebuilt(value, masked_texts, masked_labels, documents)
        except RecursionError:
            raise Unsearchable("it is nested too deeply") from None

    def _gather(self, value: Any, texts: dict[str, None], labels: set[str], documents: dict[str, Any]) -> None:
        """Sorts what a value holds into strings, keys and numbers (`labels`), and strings that are JSON themselves."""
        kind = type(value)
        if kind is str:
            if value in documents or value in texts:
                return
            if _MAY_BE_JSON.match(value) and (document := _parsed(value)) is not None:
                documents[value] = document
                self._gather(document, texts, labels, documents)
            else:
                texts[value] = None
        elif kind is dict:
            fields = self._settings.fields
            labels.update(value)
            for key, child in value.items():
                if fields and fields.has(key):
                    self._values.update(leaf for leaf in masking.leaves(child) if len(leaf) >= _MIN_COPY)
                else:
                    self._gather(child, texts, labels, documents)
        elif kind is list:
            for child in value:
                self._gather(child, texts, labels, documents)
        elif value is not None and kind is not bool:
            labels.add(str(value))

    def _rebuilt(self, value: Any, texts: dict[str, str], labels: dict[str, str], documents: dict[str, Any]) -> Any:
        kind = type(value)
        if kind is str:
            if value in documents:  # JSON in which nothing is masked stays as it was written.
                document = documents.pop(value)
                if (masked := self._rebuilt(document, texts, labels, documents)) != document:
                    texts[value] = msgspec.json.encode(masked, enc_hook=lambda n: msgspec.Raw(str(n))).decode()
            return texts.get(value, value)
        if kind is list:
            return [self._rebuilt(child, texts, labels, documents) for child in value]
        if kind is not dict:
            return MASK if labels and value is not None and kind is not bool and str(value) in labels else value
        fields, rebuilt = self._settings.fields, {}
        for place, (key, child) in enumerate(value.items(), 1):
            name = labels.get(key, key)
            while name in rebuilt:  # Two keys that are masked alike must not become one.
                name += f" ({place})"
            if child is not None and fields and fields.has(key):
                self.found = True
                rebuilt[name] = MASK
            else:
                rebuilt[name] = self._rebuilt(child, texts, labels, documents)
        return rebuilt

    def _copy_finders(self) -> list[Finder]:
        return [functools.partial(copies, values=self._values)] if self._values else []

    def _masked_among(self, texts: list[str], copy_finders: list[Finder]) -> dict[str, str]:
        """Each of the texts that has something to mask, with its masked form.

        Starting a search costs more than reading a short string, so the texts are searched as the lines of one. A
        match that runs from one into the next is no true match, and may have hidden one. Those are searched again.
        """
        starts = list(itertools.accumulate((len(text) + 1 for text in texts), initial=0))
        joined, finders = "\n".join(texts), self._settings.finders
        found: dict[int, list[Span]] = defaultdict(list)
        again = set() if self._settings.joinable else set(range(len(texts)))
        for start, end in _spans(joined, finders):
            index = bisect.bisect_right(starts, start) - 1
            found[index].append((start - starts[index], end - starts[index]))
            if end >= starts[index + 1]:
                again.update(range(index, bisect.bisect_right(starts, end)))
        for index in again:
            found[index] = _spans(texts[index], finders)
        for start, end in _spans(joined, copy_finders) if copy_finders else ():
            index = bisect.bisect_right(starts, start) - 1
            found[index].append((start - starts[index], end - starts[index]))
        return {texts[index]: self._masked(texts[index], sorted(spans)) for index, spans in found.items() if spans}

    def _masked(self, text: str, spans: list[Span]) -> str:
        masked = masking.mask_spans(text, spans)
        self.found |= masked != text
        return masked


def _spans(text: str, finders: list[Finder]) -> list[Span]:
    """What to mask, in order. Each layer of escapes is taken off in turn, and what is under it searched."""
    spans: list[Span] = []
    for layer in reversed(masking.layers(text if text.isascii() else jsontext.encodable(text))):
        spans = spans and escapes.spans_before_unescaping(layer, spans)
        for find in finders:
            spans += find(layer)
    return sorted(spans)


def _parsed(text: str) -> Any:
    """None unless the text is JSON that can be written again with nothing lost."""
    try:
        document = json.loads(text, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_without_repeats)
        if "\\ud" in text or "\\uD" in text or not text.isascii():
            json.dumps(document, ensure_ascii=False).encode()  # This raises for half of a surrogate pair.
    except (ValueError, RecursionError):
        return None
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> jsontext.Json:
    """Parsing keeps only the last value of a repeated key, so the others would go unsearched."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping
