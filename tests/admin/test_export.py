import functools
import json
import socket
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import Field

from tests.admin import shop
from tests.harness import ROOT, condition, tool, toolcrib
from toolcrib import ToolcribError
from toolcrib.admin.export import export, tool_for
from toolcrib.resources import yamltext
from toolcrib.schemas.functions import Parameters

SHOP = str(Path(shop.__file__))
ID = "12345678-1234-5678-1234-567812345678"


@pytest.fixture
async def store(offline):
    box = await offline(*export([SHOP]))
    for function in (shop.place_order, shop.setSwitch, shop.awkward):
        box.register(function)
    return box


def test_a_module_gives_its_own_public_documented_functions():
    order, switch, awkward = export([SHOP, f"{SHOP}:awkward"], "shop")
    assert order["metadata"] == {"name": "place-order"} and "name" not in order["spec"]
    assert order["spec"]["description"] == "Place an order.\n\nIt ships the same day."
    assert order["spec"]["group"] == "shop"
    schema = order["spec"]["parameters"]
    assert (schema["required"], schema["additionalProperties"]) == (["items", "at"], False)
    assert schema["properties"]["at"] == {"type": "string", "format": "date-time", "description": "When to buy it."}
    assert schema["properties"]["speed"]["default"] == "slow"
    assert list(order["spec"]["returns"]["properties"]) == ["total", "day", "note"]
    assert switch["spec"]["name"] == "setSwitch" and "returns" not in switch["spec"]
    assert json.loads(switch["spec"]["parameters"])["properties"]["n"]["maximum"] == 2**64 + 1
    assert awkward["spec"]["parameters"]["properties"]["model_config"]["description"] == "Reserved by pydantic."
    assert "default" not in json.dumps(awkward["spec"]["parameters"])


@pytest.mark.parametrize("output", ["yaml", "json"])
async def test_what_is_exported_passes_lint_and_is_stored_unchanged(space, output):
    text = (await toolcrib("export", "tests.admin.shop", "-o", output, cwd=ROOT)).stdout
    assert (await toolcrib("lint", "--strict", "-", stdin=text)).stdout == "3 resources, 0 errors, 0 warnings\n"
    await space.kubectl("apply", "-f", "-", stdin=text)
    for written in export(["tests.admin.shop"]):
        stored = await space.settled(written["metadata"]["name"])
        assert (stored["spec"], condition(stored)["status"]) == (written["spec"], "True")


async def test_an_exported_tool_calls_its_function_with_the_annotated_types(store):
    items = [{"SKU": "a", "price": "0.1"}, {"SKU": "b", "price": "0.2"}]
    result = await store.call("place_order", {"items": items, "at": "2030-01-31T12:00:00Z", "speed": "fast"})
    assert json.loads(result.text) == {"total": "0.3", "day": "2030-01-31", "note": "FAST None"}
    assert (await store.call("setSwitch", {"y": "on"})).value == "on 1"
    result = await store.call("awkward", {"model_config": "m", "_id": ID})
    assert result.value == repr(("m", UUID(ID), "hunter2", float("inf"), (1, 2), frozenset()))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"day": "xyzzy"}, "day: Input should be a valid date"),
        ({"ids": {"xyzzy": "xyzzy"}}, "ids: Input should be a valid UUID"),
        ({"item": {"SKU": "xyzzy"}}, "item.SKU: Input is not a value that this tool accepts"),
    ],
)
async def test_a_value_that_will_not_convert_is_invalid_and_is_not_quoted(offline, arguments, cause):
    def echo(day: date | None = None, ids: dict[str, UUID] | None = None, item: shop.Item | None = None):
        raise AssertionError

    box = await offline(tool("a"))
    box.register(echo)
    result = await box.call("a", arguments)
    assert result.status == "invalid" and cause in result.text and "xyzzy" not in result.text.lower()


def test_plain_annotations_need_no_conversion():
    def plain(a, b: int, c: list[dict[str, Any]] | None, d: Literal["x"], e: Annotated[float, "Text."], **rest): ...

    assert Parameters(plain).converter() is None
    assert Parameters(plain).schema()["additionalProperties"] is True  # It takes **rest.


async def test_partials_methods_and_fields_convert_and_an_unknown_type_arrives_as_json(offline, caplog):
    class Calendar:
        def next(self, step, day: "date", other: "Missing" = None, size: int = Field(gt=0)):  # noqa: F821
            return [step, day.day, other, size]

    box = await offline(tool("a"))
    box.register(functools.partial(Calendar().next, 7), "echo")
    assert (await box.call("a", {"day": "2030-01-31", "other": {}, "size": 1})).value == [7, 31, {}, 1]
    assert "also needs: size" in (await box.call("a", {"day": "2030-01-31"})).text
    assert '"other" as plain JSON' in caplog.text


def test_names_that_differ_only_in_case_or_underscores_get_different_resources():
    names = ["getUser", "getuser", "get_user", "get__user", "_get_user", "_"]
    assert len({tool_for(shop.setSwitch, name)["metadata"]["name"] for name in names}) == len(names)


def test_a_parameter_with_no_json_form_is_named():
    def send(to: socket.socket):
        """Send."""

    with pytest.raises(ToolcribError, match=r'parameter "to": no schema can be made for socket\.socket'):
        tool_for(send, "send")


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        ([f"{SHOP}:undocumented"], "shop.py:undocumented: write a docstring"),
        ([f"{SHOP}:absent"], 'has no function "absent"'),
        (["absent.py"], "cannot import absent.py: FileNotFoundError"),
        (["toolcrib.core.errors"], "defines no public function with a docstring"),
        (["json:dump", "toolcrib.resources.yamltext:dump"], 'both have a function "dump"'),
    ],
)
def test_a_target_that_cannot_be_exported_is_refused_with_the_cause(targets, cause):
    with pytest.raises(ToolcribError, match=cause):
        export(targets)


async def test_a_file_named_like_a_standard_module_is_the_one_exported(tmp_path):
    (tmp_path / "json.py").write_text('def send():\n    """Send 🙂."""')
    ((written, _),) = yamltext.documents((await toolcrib("export", tmp_path / "json.py")).stdout)
    assert written["spec"]["description"] == "Send 🙂."
