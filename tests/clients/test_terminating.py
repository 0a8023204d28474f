from tests.harness import until
from toolcrib.resources.kinds import CONFIG_MAP


async def test_a_namespace_that_is_being_deleted_is_told_from_one_that_is_not(space):
    # A finalizer keeps the namespace from going, since one that is gone would answer 404 instead.
    await space.cluster.create(CONFIG_MAP, CONFIG_MAP.new({"name": "held", "finalizers": ["example.com/held"]}))
    assert not await space.cluster.terminating(CONFIG_MAP)
    await space.kubectl("delete", "namespace", space.name, "--wait=false")
    try:
        assert await until(lambda: space.cluster.terminating(CONFIG_MAP), timeout=10)
    finally:
        await space.cluster.patch(CONFIG_MAP, "held", {"metadata": {"finalizers": None}})
