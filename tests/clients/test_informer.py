"""Events, lists and the answers to one's own writes may reach an informer in any order."""

import itertools

import pytest

from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.resources.kinds import CONFIG_MAP


@pytest.fixture
async def informer(space):
    changes = []
    informer = Informer(space.cluster, CONFIG_MAP, space.name, changes.extend, labelSelector="test")
    informer.changes = changes
    await informer.load()
    return informer


async def create(space, name="a"):
    return await space.cluster.create(CONFIG_MAP, CONFIG_MAP.new({"name": name, "labels": {"test": "yes"}}))


async def edit(space, value, name="a"):
    return await space.cluster.patch(CONFIG_MAP, name, {"data": {"value": value}})


async def delete(space, resource):
    """Gives the object as the event of its deletion has it."""
    await space.cluster.delete(CONFIG_MAP, resource, as_read=False)
    version = int(resource["metadata"]["resourceVersion"])
    async for kind, last in space.cluster.watch(CONFIG_MAP, space.name, version, labelSelector="test"):
        if kind == "DELETED":
            return last
    raise AssertionError("no event")


async def test_the_newest_word_wins_in_every_order(space):
    made, edited = await create(space), await edit(space, "1")
    history = [(made, False), (edited, False), (await delete(space, edited), True), (await create(space), False)]
    for length in range(1, len(history) + 1):
        newest, gone = history[length - 1]
        for order in itertools.permutations(history[:length]):
            informer = Informer(space.cluster, CONFIG_MAP, space.name, lambda changes: None)
            for resource, deleted in order:
                informer.put(resource, deleted=deleted)
            assert list(informer.objects.values()) == ([] if gone else [newest])


async def test_a_late_answer_does_not_undo_ones_own_deletion(space, informer):
    informer.put(made := await create(space))
    informer.forget(made)
    informer.put(dict(made))
    assert not informer.objects and [bool(change.new) for change in informer.changes] == [True, False]


async def test_a_comparison_repairs_a_gap_and_outdates_what_came_before_it(space, informer):
    informer.put(made := await create(space))
    late, other = await edit(space, "1"), await create(space, "b")
    await delete(space, made)
    assert await informer.compare() and not await informer.compare()
    informer.put(late)
    assert informer.names(space.name) == [other["metadata"]["name"]]


async def test_tombstones_last_only_until_the_next_comparison(space, informer):
    made = await create(space)
    informer.put(await delete(space, made), deleted=True)
    assert not await informer.compare() and not informer._tombstones
    informer.put(made)
    assert not informer.objects


async def test_catching_up_needs_no_watch(space, informer):
    informer.put(gone := await create(space, "gone"))
    informer.put(await create(space))
    await delete(space, gone)
    await edit(space, "2")
    await create(space, "new")
    await informer.catch_up(space.name)
    informer.put(gone)
    assert {name: item.get("data") for (_, name), item in informer.objects.items()} == {
        "a": {"value": "2"},
        "new": None,
    }
