"""What a model is told about the next page."""

import json

import pytest
from aiohttp import web

from tests.harness import secret, tool

KEY = "k3y+with&signs/0123"
PARAMETERS = {"type": "object", "properties": {"page": {"type": "integer"}, "size": {}, "q": {}, "tag": {}}}


@pytest.fixture
def paged(offline, upstream):
    async def call(headers, method="GET", **spec):
        async def answer(_):
            return web.json_response([1], headers=headers)

        upstream.answer = answer
        http = {
            "method": method,
            "url": upstream.url + "/items?sig=fixed&text={q}",
            "place": [{"argument": "size", "in": "query", "name": "page[size]"}],
            "headers": [{"name": "X-Key", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}}],
        }
        box = await offline(tool("t", parameters=PARAMETERS, http=http, **spec), secret("s", key=KEY))
        result = await box.call("t", {"q": "a"})
        assert (result.status, result.value) == ("ok", [1])
        if result.content:
            assert [block["text"] for block in result.content] == result.text.split("\n", 1)
        return result.text.removeprefix("[1]").strip()

    return call


async def test_a_model_that_follows_the_notes_reads_every_page(offline, upstream):
    async def answer(request):
        page = int(request.query.get("page", 1))
        links = [f'<{request.url.update_query(page=1)}>; rel="first"']
        links += [f'<{request.url.update_query(page=page + 1)}>; rel="next"'] * (page < 3)
        return web.json_response([page, request.query["q"]], headers={"Link": ", ".join(links)})

    upstream.answer = answer
    box = await offline(tool("t", parameters=PARAMETERS, http={"url": upstream.url}))
    results = [await box.call("t", {"q": "a, b"})]
    while changed := results[-1].text.partition("changed: ")[2]:
        results.append(await box.call("t", {"q": "a, b"} | json.loads(changed.removesuffix("]"))))
    assert [each.value for each in results] == [[1, "a, b"], [2, "a, b"], [3, "a, b"]] and results[-1].content is None


@pytest.mark.parametrize(
    ("link", "said"),
    [
        ("<?sig=fixed&text=a&page%5Bsize%5D=5>; rel=next", 'changed: {"size":"5"}]'),
        ('<http://u:private@o.test/private?text=b&tag=1&tag=2>; rel="last NEXT"', '{"q":"b","tag":["1","2"]}]'),
        ("<?page=2&sig=private>; rel=next", '{"page":"2"}. The API\'s link also sets ["sig"]'),
        ("<?after=private>; rel=next", "sets none of this tool's arguments"),
        (f"<?key={KEY}&page=2>; rel=next", 'changed: {"page":"2"}]'),
        (f"<?tag=x{KEY}>; rel=next", 'changed: {"tag":"x***"}]'),
    ],
)
async def test_a_link_becomes_arguments_and_shows_nothing_else(paged, link, said):
    note = await paged({"Link": link})
    assert said in note and not any(word in note for word in ("private", "fixed", "k3y", "0123", "127.0.0.1"))


async def test_only_headers_about_pages_are_shown(paged):
    shown = {"X-Next-Cursor": "/a+b==", "x-ms-continuation": "c", "X-Total-Count": "9", "Next-Page-Token": KEY}
    hidden = dict.fromkeys(("Set-Cookie", "X-Auth-Next-Token", "X-Token", "X-Request-Id"), "private")
    note = await paged(shown | hidden | {"X-Next-Page": "", "X-Next": "items?sig=private", "X-Cursor": "c" * 5000})
    assert note.split("\n") == [
        *(f'[Response header {name}: "{value}"]' for name, value in (shown | {"Next-Page-Token": "***"}).items()),
        "[There is a next page, but the API's link to it sets none of this tool's arguments.]",
    ]


@pytest.mark.parametrize(
    "link", ["<?page=1>; rel=prev", "<http://[>; rel=next", "?", '<?page=2>; rel=next; results="false"']
)
async def test_a_link_to_no_next_page_changes_nothing(paged, link):
    assert await paged({"Link": link}) == ""


async def test_a_write_is_not_told_to_call_again(paged):
    headers = {"Link": "<?page%5Bsize%5D=2>; rel=next"}
    assert await paged(headers, "POST") == "" and "call again" in await paged(headers, "POST", readOnly=True)
