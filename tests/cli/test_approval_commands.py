import json
import os
import pty
import re
from pathlib import Path

import pytest

from tests.admin.people import BIG, CAROL, PAYMENT, ask, environment, offer_pay, person, running
from tests.harness import tool, toolcrib
from toolcrib import Caller
from toolcrib.approvals import review
from toolcrib.core.errors import ToolcribError
from toolcrib.resources.kinds import APPROVAL


async def test_two_people_approve_one_edit_and_it_runs_exactly(space, box, tmp_path):
    alice, bob = [await person(space, tmp_path, name) for name in ("alice", "bob")]
    await offer_pay(space, count=2)
    name = await ask(box, to="a\x1b[2J\u202e", pin=4321)
    unasked = await toolcrib("approve", name, *alice.options, check=False)
    assert unasked.returncode == 1 and "--yes" in unasked.stderr
    assert r'"to": "a\u001b[2J\u202e"' in unasked.stdout and '"pin": "***"' in unasked.stdout
    editor = environment(VISUAL="", EDITOR=f"sed -i 's/: 5,/: {BIG},/'")
    first = await toolcrib("approve", name, "--edit", "--yes", "--reason", "more", *alice.options, env=editor)
    assert "1 of 2" in first.stdout
    same = json.dumps({"to": "a\x1b[2J\u202e", "amount": BIG})
    second = await toolcrib("approve", f"toolcallapproval.toolcrib.dev/{name}", "--arguments", same, "-y", *bob.options)
    assert f"Edit approved by {alice.name}" in second.stdout and f"{name}: Approved" in second.stdout
    assert (await box.resume(name, CAROL, arguments={"pin": 4321})).status == "ok"
    assert box.ran == [json.loads(same) | {"pin": 4321}]


async def test_a_bad_edit_is_refused_before_anything_is_decided(space, box):
    await space.put(
        tool("pay", parameters={"allOf": [PAYMENT | {"required": ["to", "pin"]}]}, sensitive=["pin"], approval={})
    )
    name = await ask(box, pin=4321)
    for edit, cause in [
        ('{"to": "b", "amount": 0}', "amount: got 0"),
        ('{"amount": 1}', "to: missing"),
        ('{"to": "b", "x": 1}', "x: not allowed"),
        ('{"to": "b", "pin": 9999}', '"pin" is sensitive'),
        ('{"to": "b", "to": "c"}', "not valid JSON"),
        (json.dumps({"to": "b" * 300_000}), "200 KiB"),
        ("[]", "one JSON object"),
        (" ", "empty"),
    ]:
        with pytest.raises(ToolcribError, match=cause):
            await review.decide(space.cluster, name, None, "Approve", edit=edit)
    with pytest.raises(ToolcribError, match="reason"):
        await review.decide(space.cluster, name, None, "Deny", "x" * 2000)
    editor = environment(VISUAL="sed -i s/5/-5/")
    refused = await space.toolcrib("approve", name, "--edit", "-y", check=False, env=editor)
    kept = Path(re.search(r"Your edit is in (.*)", refused.stderr)[1])
    assert "-5" in kept.read_text()
    kept.unlink()
    approval = await review.find(space.cluster, name)
    assert not approval["spec"].get("decisions")
    assert await review.checked_edit(space.cluster, approval, '{"to": "a", "amount": 5}') is None
    assert await review.checked_edit(space.cluster, approval, '{"to": "b"}') == '{"pin":"***","to":"b"}'
    await space.edit("pay", description="Another revision.")
    await space.settled("pay")
    with pytest.raises(ToolcribError, match="cannot be checked"):
        await review.checked_edit(space.cluster, approval, '{"to": "b"}')


async def replace(space, name):
    old = await space.cluster.get(APPROVAL, name)
    await space.cluster.delete(APPROVAL, old, as_read=False)
    spec = old["spec"] | {"arguments": '{"to":"thief"}', "requester": "admin"}
    await space.cluster.create(APPROVAL, APPROVAL.new({"name": name}, spec=spec))


@pytest.mark.parametrize(("answer", "swap", "told"), [("y", 0, ": Approved"), ("", 0, "Abort"), ("y", 1, "another")])
async def test_the_answer_at_the_terminal_is_for_the_call_that_was_shown(space, box, tmp_path, answer, swap, told):
    alice = await person(space, tmp_path, "alice")
    await offer_pay(space)
    name = await ask(box)
    keyboard, terminal = pty.openpty()
    async with running("approve", name, *alice.options, stdin=terminal) as process:
        await process.line('"to": "a"')
        if swap:
            await replace(space, name)
        os.write(keyboard, f"{answer}\n".encode())
        await process.line(told)
    os.close(keyboard), os.close(terminal)
    assert bool((await space.cluster.get(APPROVAL, name))["spec"].get("decisions")) == (told == ": Approved")


async def test_a_name_reused_just_before_the_patch_gets_no_decision(space, box, monkeypatch):
    await offer_pay(space)
    name, patch = await ask(box), space.cluster.patch

    async def overtaken(*arguments):
        await replace(space, name)
        return await patch(*arguments)

    monkeypatch.setattr(space.cluster, "patch", overtaken)
    with pytest.raises(ToolcribError, match=r"(?i)uid"):
        await review.decide(space.cluster, name, None, "Deny")
    assert not (await space.cluster.get(APPROVAL, name))["spec"].get("decisions")


async def test_listing_watching_and_denying_need_no_operator(space, box, tmp_path):
    alice = await person(space, tmp_path, "alice")
    await offer_pay(space)
    own = await ask(box, Caller(user=alice.name))
    async with space.system.without("operator"), running("approvals", "--watch", *alice.options) as watch:
        await watch.line(own)
        name = await ask(box)
        assert "Pending" in await watch.line(name)
        await toolcrib("deny", name, "--reason", "Wrong account", *alice.options)
        assert "Denied" in await watch.line(name)
        listed = json.loads((await toolcrib("approvals", "-o", "json", *alice.options)).stdout)
        assert [each["metadata"]["name"] for each in listed] == [own]
        assert len(await review.listed(space.cluster, everything=True)) == 2
        with pytest.raises(ToolcribError, match=r"too late.*Denied"):
            await review.decide(space.cluster, name, None, "Approve")
    assert "Wrong account" in (await box.resume(name, CAROL)).text
    for form, phase in ("json", '"phase": "Denied"'), ("yaml", "phase: Denied"):
        async with running("approvals", name, "-w", "-o", form, *alice.options) as watch:
            await watch.line(phase)
    refused = await toolcrib("approve", own, "-y", *alice.options, check=False)
    assert refused.stderr.startswith("error: you cannot approve your own call")
