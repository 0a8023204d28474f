"""Tells the model how to ask for the next page, from a response's `Link` and cursor headers.

No address is ever shown. The model could not follow one, and it may hold a key or a signature. A link is turned into
the arguments that ask for the same page. The note is part of the result, and so is masked with the rest of it.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator

from aiohttp import ClientResponse
from yarl import URL

from toolcrib.core import jsontext
from toolcrib.core.masking import MASK, reveals, scrub
from toolcrib.executors.base import Job
from toolcrib.resources.http import Http

_PAGING = re.compile(
    r"content-range|([a-z0-9]+-){0,3}(next(-?(page|cursor|marker|offset|link|url))?|cursor|scroll-id|has-more"
    r"|(next|next-?page|page|continuation)-?token|continuation|total-?(count|pages))|x-(wp-)?total"
)
_CREDENTIAL = re.compile(r"auth|access|refresh|session|secret|key|[cx]srf")
_ADDRESS = re.compile(r"://|\?")
_MAX_LINES = 8
_MAX_LINE = 4096


def note(response: ClientResponse, job: Job) -> str:
    """Empty if the response says nothing of pages. A long line is left out whole: a clip could halve a Secret."""
    lines = [line for line in dict.fromkeys(_lines(response, job)) if len(line) <= _MAX_LINE]
    return "\n".join(f"[{line}]" for line in lines[:_MAX_LINES])


def _lines(response: ClientResponse, job: Job) -> Iterator[str]:
    if "Link" in response.headers:
        with contextlib.suppress(ValueError):
            for link in response.links.values():
                # Sentry always names a next page, and says in `results` whether it holds anything.
                if "next" in str(link.get("rel")).lower().split() and link.get("results") != "false":
                    yield _next_page(str(link["url"]), response.url, job)
                    break
    for name, value in response.headers.items():
        if not (_is_about_pages(name) and value and value.isprintable()):
            continue
        if _ADDRESS.search(value):
            with contextlib.suppress(ValueError):
                yield _next_page(value, response.url, job)
        else:
            yield f"Response header {name}: {jsontext.dump(value)}"


@functools.lru_cache(maxsize=1024)
def _is_about_pages(header: str) -> bool:
    return bool(_PAGING.fullmatch(header.lower())) and not _CREDENTIAL.search(header.lower())


def _next_page(address: str, sent: URL, job: Job) -> str:
    # Parsing would split a Secret at its "&" and turn its "+" into a space, and masking would then no longer find it.
    link = URL(scrub(address, job.secrets) if reveals(address, job.secrets) else address)
    http, arguments = job.revision.definition.http, job.revision.argument_names
    assert http
    settable = _query_arguments(http, arguments)
    queried = {name: link.query.getall(name) for name in link.query}
    changed = {name: each for name, each in queried.items() if each not in (sent.query.getall(name, None), [MASK])}
    given = {settable[name]: each if each[1:] else each[0] for name, each in changed.items() if name in settable}
    if not given:
        return "There is a next page, but the API's link to it sets none of this tool's arguments."
    line = f"For the next page, call again with these arguments changed: {jsontext.dump(given)}"
    if others := [name for name in changed if name not in settable]:
        line += f". The API's link also sets {jsontext.dump(others)}, which this tool cannot, so that may not work."
    return line


def _query_arguments(http: Http, arguments: Collection[str]) -> dict[str, str]:
    """For each query parameter that the model can set, the argument that sets it."""
    elsewhere = {place.argument for place in http.place} | set(re.findall(r"{([^{}]*)}", http.url))
    fixed = URL.build(query_string=http.url.partition("?")[2]).query
    return (
        {name: name for name in arguments if name not in elsewhere and name not in fixed}
        | dict(re.findall(r"[?&]([^=&]+)={([^{}]*)}(?=&|$)", http.url))
        | {place.name or place.argument: place.argument for place in http.place if place.where == "query"}
    )
