"""The memory limit stops counting a call when it ends, so its arguments must be freed then, and not by a collection."""

import gc

from tests.harness import policy, tool
from toolcrib.toolbox.call import Call


async def test_a_finished_call_leaves_no_reference_cycle(offline):
    box = await offline(tool("echo"), tool("banned"), policy("ban", tools={"names": ["banned"]}))
    gc.collect()
    gc.disable()
    try:
        for name, arguments, status in (("echo", {}, "ok"), ("echo", "{", "invalid"), ("banned", {}, "denied")):
            assert (await box.call(name, arguments)).status == status
            assert not [each for each in gc.get_objects() if type(each) is Call and each.catalogue is box.catalogue]
    finally:
        gc.enable()
