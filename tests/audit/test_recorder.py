"""The recorder on a real Redis, with informers that the test fills."""

from types import SimpleNamespace

from tests.harness import until
from toolcrib.admin.audit import Query, Trail
from toolcrib.clients.kubernetes.informer import Informer
from toolcrib.core.background import Background
from toolcrib.resources.kinds import CONFIG_MAP
from toolcrib.state.policies import encode_policies
from toolcrib_operator.reconcilers.audit import events, recorder


async def test_cluster_policies_and_stops_are_recorded_and_past_the_limit_only_the_final_state(site, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAITING", 3)
    informers = {
        kind: Informer(None, kind, None, lambda changes, kind=kind: follower.on_change(kind, *changes))
        for kind in events.KINDS
    }
    follower = recorder.AuditRecorder(None, {None: informers}, SimpleNamespace(check=lambda: None))

    def publish(generation, *more):
        record = {"name": "cluster:base", "uid": "1", "generation": generation, "spec": {"rules": []}}
        config_map, _ = encode_policies([record, *more])
        config_map["metadata"] |= {"namespace": "a", "resourceVersion": str(generation)}
        informers[CONFIG_MAP].put(config_map)

    async def told(last):
        records = [each.record async for each in Trail(site.streams, None).scan(Query(["a"], text="cluster:"))]
        said = [(each.get("kind", "stop"), each["action"], each["generation"]) for each in records if "name" in each]
        return said[-1:] == [("ClusterToolPolicy", *last)] and said

    publish(1, {"name": "cluster:halt", "uid": "2", "generation": 1, "clusterStop": True, "spec": {"rules": []}})
    (background := Background()).start(follower.run())
    await until(lambda: site.redis.client.exists("toolcrib:a:audit-events"))
    for generation in range(2, 100):
        publish(generation)
    assert await until(lambda: told(("changed", 99))) == [
        *(("ClusterToolPolicy", "added", 1), ("stop", "stopped", 1), ("stop", "lifted", 1)),
        *(("ClusterToolPolicy", "changed", generation) for generation in (2, 3, 4, 5, 99)),
    ]
    await background.aclose()
    await follower.aclose()
