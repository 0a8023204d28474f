import pytest

from tests.harness import inline

SOURCE = """
import array, collections, dataclasses, datetime, enum, ipaddress, pathlib, types, uuid, pydantic
class Colour(enum.Enum):
    RED = "red"
class Order(pydantic.BaseModel):
    colour: Colour = Colour.RED
    due: datetime.date = pydantic.Field(datetime.date(2030, 1, 7), serialization_alias="dueOn")
    key: pydantic.SecretStr = pydantic.SecretStr("hidden")
@dataclasses.dataclass
class Box:
    order: Order
def execute(expression: str): return eval(expression)
"""
ORDER = {"colour": "red", "dueOn": "2030-01-07", "key": "**********"}
VALUES = {
    "Colour.RED": "red",
    "Order()": ORDER,
    "[Box(Order())]": [{"order": ORDER}],
    "pydantic.RootModel[list[int]]([1])": [1],
    "{Colour.RED: 1, datetime.date(2030, 1, 7): 2}": {"red": 1, "2030-01-07": 2},
    "[datetime.timedelta(hours=1), pathlib.PurePath('a/b'), ipaddress.ip_address('::1')]": ["PT1H", "a/b", "::1"],
    "[collections.deque([1]), types.MappingProxyType({'a': 1}), array.array('i', [2])]": [[1], {"a": 1}, [2]],
}


async def test_enums_models_and_their_kind_are_returned_as_json(offline):
    box = await offline(inline("t", SOURCE))
    assert {text: (await box.call("t", {"expression": text})).value for text in VALUES} == VALUES


@pytest.mark.parametrize(("expression", "cause"), [("object()", "cannot be written as JSON"), ("1e999", "range")])
async def test_a_result_that_json_cannot_hold_is_an_error(offline, expression, cause):
    result = await (await offline(inline("t", SOURCE))).call("t", {"expression": expression})
    assert result.status == "error" and cause in result.text
