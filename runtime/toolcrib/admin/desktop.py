"""Writes ToolServers for the `mcpServers` file of a desktop client, with its secrets set apart."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError, ToolcribError
from toolcrib.core.jsontext import Json
from toolcrib.resources import yamltext
from toolcrib.resources.base import SECRET_LABEL
from toolcrib.resources.kinds import SECRET, SERVER
from toolcrib.resources.server import DISCOVER, ToolServerSpec

_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|auth|cred|header|cookie|bearer|dsn|\bpat\b|_pat\b", re.IGNORECASE)
_SECRET_VALUE = re.compile(
    r"""
    ://[^/]*@ | ://.*\?                                    # a URL with a login or a query
    | \{ | (bearer|basic)\s | (password|pwd)\s*=           # JSON, a header or a connection string
    | (?<![\w-]) (?=[\w-]*\d) (?=[\w-]*[a-z]) [\w-]{20}    # a long run of letters and digits
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SETTING = re.compile(r"([/~.]|https?://)\S*|[0-9]{0,5}|true|false|debug|info|warn(ing)?|error", re.IGNORECASE)
"""A value that is plainly no secret. It stays out of the Secret, because what is in there is masked in results."""


class _Entry(msgspec.Struct, rename="camel"):
    """One server, in the keys that the common clients use."""

    command: str | None = None
    args: list[str | int] = []
    env: dict[str, str | int | bool] = {}
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = None
    http_url: str | None = None
    headers: dict[str, str] = {}
    type: str | None = None
    disabled: bool = False
    disabled_tools: list[str] = []


@dataclass
class Converted:
    """What a desktop client's files become."""

    servers: list[Json] = field(default_factory=list)
    secrets: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert(files: list[str], group: str | None = None) -> Converted:
    result, names = Converted(), set[str]()
    for file in files:
        for given, entry in _entries(Path(file)).items():
            name = "-".join(re.findall("[a-z0-9]+", given.lower()))[:50].rstrip("-") or jsontext.digest(given, 6)
            if name in names:
                raise ToolcribError(f'{file}: two servers would be named "{name}": rename one')
            names.add(name)
            try:
                _add(result, name, msgspec.convert(entry, _Entry), group)
            except (msgspec.ValidationError, SpecError) as error:
                result.notes.append(f'"{given}" is left out: {error}')
    return result


def _entries(file: Path) -> Json:
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise ToolcribError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ToolcribError(f"{file} is not plain JSON, with no comments: {error}") from None
    entries = document.get("mcpServers") or document.get("servers") if isinstance(document, dict) else None
    if not (entries and isinstance(entries, dict)):
        raise ToolcribError(f"{file} has no mcpServers")
    return entries


def _add(result: Converted, name: str, entry: _Entry, group: str | None) -> None:
    hidden: dict[str, str] = {}

    def from_secret(variable: str, value: str) -> Json:
        hidden[key := re.sub(r"[^\w.-]", "_", variable, flags=re.ASCII)] = value
        return {"name": variable, "valueFrom": {"secretKeyRef": {"name": f"{name}-secrets", "key": key}}}

    metadata: Json = {"name": name}
    if entry.disabled:
        raise SpecError((), "it is disabled")
    if entry.command:
        env = [
            {"name": variable, "value": value} if _is_setting(variable, value) else from_secret(variable, value)
            for variable, value in ((key, jsontext.as_text(each)) for key, each in entry.env.items())
        ]
        command = [entry.command, *map(str, entry.args)]
        for index, (before, word) in enumerate(zip(["", *command], command.copy(), strict=False)):
            if secret := _secret_in(word, before, list(hidden.values())):
                env.append(from_secret(f"ARGUMENT_{index}", secret))
                command[index] = f"{word.removesuffix(secret)}$(ARGUMENT_{index})"
        stdio = {"command": command, "env": env, "workingDir": entry.cwd}
        mcp: Json = {"stdio": {key: value for key, value in stdio.items() if value}}
    elif not (url := entry.url or entry.server_url or entry.http_url):
        raise SpecError((), "it has neither a command nor a url")
    elif entry.type == "sse":
        raise SpecError((), "it speaks HTTP+SSE, which Toolcrib does not")
    elif _SECRET_VALUE.search(url):
        raise SpecError((), "its URL may hold a secret, and a ToolServer can keep one only in a header")
    else:
        headers = [from_secret(header, value) for header, value in entry.headers.items()]
        mcp, metadata["annotations"] = {"url": url} | ({"headers": headers} if headers else {}), {DISCOVER: "true"}
    spec = {"mcp": mcp} | ({"exclude": entry.disabled_tools} if entry.disabled_tools else {})
    spec |= {"template": {"group": group}} if group else {}
    ToolServerSpec.read(spec, "spec")
    result.servers.append(SERVER.new(metadata, spec=spec))
    if hidden:
        about = {"name": f"{name}-secrets", "labels": {SECRET_LABEL: "true"}}
        result.secrets.append(SECRET.new(about, stringData=hidden))
    if "${" in jsontext.dump([spec, hidden]):
        result.notes.append(f'"{name}" has a ${{...}} that its client filled in: put the value in its place')


def _is_setting(name: str, value: str) -> bool:
    return bool(_SETTING.fullmatch(value)) and not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def _secret_in(word: str, before: str, known: list[str]) -> str | None:
    """The end of an argument that may be a secret: all of it, or what follows `name=`."""
    if re.fullmatch(r"--?[\w-]+", before) and _SECRET_NAME.search(before) and not word.startswith("--"):
        return word
    named = re.fullmatch(r"([\w.-]+)=(.+)", word, re.DOTALL)
    name, value = named.groups() if named else ("", word)
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
        return value
    if name[:1].isupper() and not _is_setting(name, value):  # A variable, as in `docker run -e NAME=value`.
        return value
    return word if any(len(secret) >= 8 and secret in word for secret in known) else None


def write_secrets(secrets: list[Json], file: Path) -> None:
    """To a new file, which only its owner can read."""
    try:
        with open(file, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as sink:
            sink.write(yamltext.dump(secrets))
    except OSError as error:
        raise ToolcribError(f"cannot create {file}: {error.strerror}") from None
