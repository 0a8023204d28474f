"""An object's metadata, held to the API server's rules."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from toolcrib.core.jsontext import Json
from toolcrib.resources.base import Model

_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(/|\Z)){_PART}(\.{_PART})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_ENDS = "and start and end with a letter or digit"


def _matching(pattern: str, rule: str) -> AfterValidator:
    compiled = re.compile(pattern, re.ASCII)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"must be {rule}")
        return text

    return AfterValidator(check)


_KEY = rf"({_DOMAIN}/)?{_WORD}"
_KEY_RULE = f'a name such as "team" or "example.com/team": at most 63 letters, digits, "-", "_" and ".", {_ENDS}'
_Key = Annotated[str, _matching(_KEY, _KEY_RULE)]
_AnnotationKey = Annotated[str, _matching(f"(?i){_KEY}", _KEY_RULE)]
_Label = Annotated[str, _matching(f"({_WORD})?", f'at most 63 letters, digits, "-", "_" and ".", {_ENDS}')]
_Name = Annotated[
    str, _matching(_DOMAIN, f'at most 253 lower-case letters, digits, "-" and ".", {_ENDS}, also around each "."')
]
_Namespace = Annotated[
    str, _matching(rf"(?!.{{64}})({_PART})?", f'at most 63 lower-case letters, digits and "-", {_ENDS}')
]
_Time = Annotated[
    str, _matching(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)", "a time such as 2030-01-31T12:00:00Z")
]
_Filled = Annotated[str, Field(min_length=1)]


def is_label_key(key: str) -> bool:
    return bool(re.fullmatch(_KEY, key, re.ASCII))


class _Owner(Model):
    """An entry of `ownerReferences`."""

    api_version: _Filled
    kind: _Filled
    name: _Filled
    uid: _Filled
    controller: bool = False
    block_owner_deletion: bool = False


class Metadata(Model):
    """The `metadata` of a resource in a file."""

    name: _Name
    namespace: _Namespace = ""
    labels: dict[_Key, _Label] = Field(default={})
    annotations: dict[_AnnotationKey, str] = Field(default={})
    finalizers: list[_Key] = Field(default=[])
    owner_references: list[_Owner] = Field(default=[])
    # The rest is what `kubectl get -o yaml` adds.
    generate_name: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = Field(default=0, ge=0)
    self_link: str = ""
    creation_timestamp: _Time | None = None
    deletion_timestamp: _Time | None = None
    deletion_grace_period_seconds: int = 0
    managed_fields: list[Json] = Field(default=[])
